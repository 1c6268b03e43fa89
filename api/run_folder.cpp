#include "troupe/run_folder.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "storage/atomic_file.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

bool has_contents(const fs::path& path) { return fs::exists(path) && !fs::is_empty(path); }

/// A host's own `checkpoints` listener may write straight into the folder.
bool has_checkpoint_files(const fs::path& folder) {
  return std::any_of(fs::directory_iterator(folder), {},
                     [](const fs::directory_entry& entry) { return entry.path().extension() == ".ckpt"; });
}

void remove_logs(const fs::path& folder) {
  for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(folder), {})) {
    const std::string name = file.filename().string();
    const bool has_events = name.starts_with("events.out.tfevents.") && name.ends_with(".troupe");
    if (has_events || name == "metrics.jsonl" || name == "report.html") fs::remove(file);
  }
}

}  // namespace

RunFolder::RunFolder(fs::path path, bool resume) : path_(std::move(path)) {
  std::error_code error;
  created_ = fs::create_directories(path_, error);
  if (error) throw InputError(fmt::format("cannot make the folder {}: {}", path_.string(), error.message()));
  bool holds_a_run = has_checkpoint_files(path_);
  for (const char* name : {"checkpoints", "metrics.jsonl", "model.safetensors", "result.json"})
    holds_a_run |= has_contents(path_ / name);
  lock_ = open(path_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  std::string problem;
  if (!resume && holds_a_run)
    problem = "already holds a run: resume it (the command takes --resume), or choose another folder";
  if (flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) problem = "is in use by a run that is still going";
  if (problem.empty()) return;
  close(lock_);
  throw InputError(fmt::format("{} {}", path_.string(), problem));
}

RunFolder::~RunFolder() {
  // These remove only empty folders.
  rmdir((path_ / "checkpoints").c_str());
  if (created_) rmdir(path_.c_str());
  close(lock_);
}

std::optional<Checkpoint> RunFolder::checkpoint_to_resume() const {
  std::optional<Checkpoint> checkpoint = latest_checkpoint(path_);
  if (checkpoint) return checkpoint;
  for (const fs::path& best : {path_ / "checkpoints" / "best.ckpt", path_ / "best.ckpt"}) {
    if (fs::exists(best)) return Checkpoint::load(best);
  }
  if (fs::exists(path_ / "model.safetensors")) {
    throw InputError(
        fmt::format("{} has a model but no checkpoint to resume from; choose another folder", path_.string()));
  }
  remove_logs(path_);
  return std::nullopt;
}

void RunFolder::write(const Result& result) const {
  // Once the input is put right, the same command should work.
  if (result.stop.bad_input && result.steps == 0) {
    remove_logs(path_);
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
