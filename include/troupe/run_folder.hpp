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
  /// For a node that joins, and writes there only if it takes over, so nothing is made or locked yet. The folder is
  /// `wanted` if that has no run's outputs, or is the coordinator's own on a shared disk. Otherwise it is a new one in
  /// the working directory. Call it after `Runtime::starting_notes`, if you call that.
  static RunFolder for_joining(const std::filesystem::path& wanted, const std::string& cluster_name);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  /// Takes away what it made, if the run wrote nothing.
  ~RunFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  /// For a cluster's coordinator, before its run starts and when it takes over: marks the folder as that of
  /// `Runtime::cluster_name`, and locks it unless an earlier coordinator still has the lock.
  void claim(const std::string& cluster_name);
  /// Takes the mark away, once the run has ended under this node.
  void release() const;
  /// For `Job::resume`. Of a run that broke off before its first checkpoint, it removes the logs and gives nothing.
  [[nodiscard]] std::optional<Checkpoint> checkpoint_to_resume() const;
  /// As result.json.
  void write(const Result& result) const;
  void write(const std::string& name, std::string_view text) const;

 private:
  explicit RunFolder(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
  bool created_ = false;
  bool had_checkpoints_ = true;
  int lock_ = -1;
};

}  // namespace troupe
