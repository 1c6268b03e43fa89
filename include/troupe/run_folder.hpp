#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "troupe/checkpoint.hpp"
#include "troupe/result.hpp"

namespace troupe {

/// The folder that `JobFile::job` writes into, locked against other runs for as long as this lives.
class TROUPE_API RunFolder {
 public:
  /// Throws InputError if another run is using the folder or, unless `resume` is set, has left anything in it; and if
  /// a file that is not a run's has a name that runs write.
  RunFolder(std::filesystem::path path, bool resume);
  /// For a node that joins, and writes there only if it takes over. The folder may be the coordinator's, on a shared
  /// disk, so it is neither made nor locked. Throws InputError for a file that is not a run's and, unless `resume` is
  /// set, for an earlier run that has finished there.
  static RunFolder for_joining(std::filesystem::path path, bool resume);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  /// Takes away what it made, if the run wrote nothing.
  ~RunFolder();

  /// For a node that has taken over. It does nothing while the earlier coordinator has the lock.
  void try_to_lock();
  /// For `Job::resume`. Of a run that broke off before its first checkpoint, it removes the logs and gives nothing.
  [[nodiscard]] std::optional<Checkpoint> checkpoint_to_resume() const;
  /// As result.json.
  void write(const Result& result) const;
  void write(const std::string& name, std::string_view text) const;

 private:
  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)), had_checkpoints_(true) {}

  std::filesystem::path path_;
  bool created_ = false;
  bool had_checkpoints_ = false;
  int lock_ = -1;
};

}  // namespace troupe
