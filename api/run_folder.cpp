#include "troupe/run_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <random>

#include "api/run_files.hpp"
#include "core/check.hpp"
#include "storage/atomic_file.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

void remove_files(const std::vector<fs::path>& files) {
  for (const fs::path& file : files) fs::remove(file);
}

void require_usable(const fs::path& folder, bool resume) {
  if (const auto file = foreign_file_in(folder)) {
    reject("{} is not a run's own, and a run writes that name: move it away, or choose another folder", file->string());
  }
  if (const auto trace = resume ? std::nullopt : trace_of_a_run_in(folder)) {
    reject(
        "{} already holds a run, or at least its {}: resume it (the command takes --resume), or choose another folder",
        folder.string(), trace->filename().string());
  }
}

/// Whether another process has it. Otherwise the descriptor now has, if the file system has locks.
bool is_lock_taken(int folder) { return flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; }

int open_folder(const fs::path& path) { return open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); }

constexpr const char* mark_name = ".troupe-cluster";

// The outputs are looked at first, since a coordinator marks its folder before it writes any.
bool is_free_for(const fs::path& folder, const std::string& cluster_name) {
  require(!fs::exists(folder) || fs::is_directory(folder), "{} is not a folder", folder.string());
  const bool has_outputs = has_coordinators_outputs(folder);
  std::string mark;
  std::ifstream(folder / mark_name) >> mark;
  return mark.empty() ? !has_outputs : mark == cluster_name;
}

}  // namespace

RunFolder RunFolder::for_joining(const fs::path& wanted, const std::string& cluster_name) {
  if (!wanted.empty() && is_free_for(wanted, cluster_name)) return RunFolder(wanted);
  return RunFolder(fmt::format("troupe-run-{:08x}", std::random_device()()));
}

void RunFolder::claim(const std::string& cluster_name) {
  fs::create_directories(path_);
  if (lock_ < 0) lock_ = open_folder(path_);
  std::ignore = is_lock_taken(lock_);
  write(mark_name, cluster_name);
}

void RunFolder::release() const {
  std::error_code absent;
  fs::remove(path_ / mark_name, absent);
}

RunFolder::RunFolder(fs::path path, bool resume) : path_(std::move(path)) {
  std::error_code error;
  created_ = fs::create_directories(path_, error);
  require(!error, "cannot make the folder {}: {}", path_.string(), error.message());
  lock_ = open_folder(path_);
  try {
    require(!is_lock_taken(lock_), "{} is in use by a run that is still going", path_.string());
    require_usable(path_, resume);
    had_checkpoints_ = fs::exists(path_ / "checkpoints");
  } catch (...) {
    close(lock_);
    throw;
  }
}

RunFolder::~RunFolder() {
  // These remove only empty folders, and the mark of one that is otherwise empty.
  if (!had_checkpoints_) rmdir((path_ / "checkpoints").c_str());
  std::error_code unreadable;
  const bool has_one_entry = lock_ >= 0 && std::distance(fs::directory_iterator(path_, unreadable), {}) == 1;
  if (has_one_entry) release();
  if (created_) rmdir(path_.c_str());
  close(lock_);
}

std::optional<Checkpoint> RunFolder::checkpoint_to_resume() const {
  remove_files(partial_checkpoints_in(path_));
  std::optional<Checkpoint> checkpoint = latest_checkpoint(path_);
  if (checkpoint) return checkpoint;
  for (const fs::path& best : {path_ / "checkpoints" / "best.ckpt", path_ / "best.ckpt"}) {
    if (fs::exists(best)) return Checkpoint::load(best);
  }
  if (fs::exists(path_ / "model.safetensors")) {
    const std::optional<Ending> ending = ending_in(path_);
    const bool is_untrained = ending && ending->reason == "cancelled" && ending->steps == 0;
    const bool has_failed = ending && (ending->reason == "failed" || ending->reason == "non_finite");
    // Any other run would have left a checkpoint, so its checkpoints are off or removed, and the model is all there is.
    require(is_untrained || has_failed, "{} has a model but no checkpoint to resume from; choose another folder",
            path_.string());
    // A model that has learnt anything stays until there is a new one.
    if (ending->steps == 0) {
      remove_files(weights_in(path_));
      fs::remove(path_ / "result.json");
    }
  }
  remove_files(logs_in(path_));
  return std::nullopt;
}

void RunFolder::write(const Result& result) const {
  // Once the input is put right, the same command should work.
  if (result.stop.bad_input && result.steps == 0) {
    remove_files(logs_in(path_));
    return;
  }
  write("result.json", to_json(result) + '\n');
}

void RunFolder::write(const std::string& name, std::string_view text) const {
  AtomicFile file(path_ / name);
  file.write(text);
  file.commit();
}

}  // namespace troupe
