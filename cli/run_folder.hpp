#pragma once

#include <filesystem>
#include <optional>

#include "troupe/troupe.hpp"

namespace troupe::cli {

/// The folder of one run, locked against other processes for as long as this lives.
class RunFolder {
 public:
  /// Throws InputError if another run is using the folder or, unless `resume` is set, has left anything in it.
  RunFolder(std::filesystem::path path, bool resume);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  /// Takes away what it made, if the run wrote nothing.
  ~RunFolder();

  /// Nothing if the run was stopped before its first checkpoint, and must start again.
  [[nodiscard]] std::optional<Checkpoint> checkpoint_to_resume() const;
  void write(const Result& result) const;
  void write(const std::string& name, const std::string& text) const;

 private:
  std::filesystem::path path_;
  bool created_ = false;
  int lock_ = -1;
};

}  // namespace troupe::cli
