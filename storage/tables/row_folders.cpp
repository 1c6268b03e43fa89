#include "storage/tables/row_folders.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>

#include "core/check.hpp"
#include "storage/checkpoint.hpp"
#include "storage/safetensors.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

class FirstRows final : public Listener, public NamesRowFolders {
 public:
  explicit FirstRows(fs::path weights) : weights_(std::move(weights)) {}

  [[nodiscard]] ListenerSpec spec() const override { return {.name = "first_rows", .mode = ListenerMode::watch}; }
  // The weights themselves may be only on the coordinator's disk, so the path may be of any kind.
  [[nodiscard]] std::vector<fs::path> folders_to_read() const override {
    if (weights_.extension() == ".ckpt") return {weights_.parent_path() / "tables"};
    return {tables_folder_for(weights_), weights_ / "model.tables", weights_ / "checkpoints" / "tables",
            weights_ / "tables"};
  }

 private:
  fs::path weights_;
};

class RunsRows final : public Listener, public NamesRowFolders {
 public:
  explicit RunsRows(fs::path run) : run_(std::move(run)) {}

  [[nodiscard]] ListenerSpec spec() const override { return {.name = "runs_rows", .mode = ListenerMode::watch}; }
  [[nodiscard]] std::vector<fs::path> folders_to_write() const override {
    return {run_ / "model.tables", run_ / "checkpoints" / "tables"};
  }

 private:
  fs::path run_;
};

void check_folder(const fs::path& folder) {
  // The system would end the path there.
  require(folder.native().find('\0') == std::string::npos, "a path with a zero byte is no folder for rows");
  require(folder.is_absolute(), "{} is no folder for rows", folder.string());
}

void check_file(const fs::path& file) {
  check_folder(file.parent_path());
  require(is_row_file_name(file.filename().native()), "{} is no name for a file of rows", file.string());
}

fs::path reservation_of(const fs::path& file) { return file.native() + ".partial"; }

bool is_reserved(const fs::path& file) {
  struct stat status{};
  return ::lstat(reservation_of(file).c_str(), &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0 &&
         status.st_uid == ::geteuid();
}

bool is_same_folder(const fs::path& one, const fs::path& other) {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(one, error);
  return !error && resolved == fs::weakly_canonical(other, error);
}

}  // namespace

std::shared_ptr<Listener> first_rows_beside(const fs::path& weights) { return std::make_shared<FirstRows>(weights); }

std::shared_ptr<Listener> rows_in(const fs::path& run) { return std::make_shared<RunsRows>(run); }

RowFolders::RowFolders(const Job& job, bool is_coordinator, Log log)
    : is_coordinator_(is_coordinator),
      log_(std::move(log)),
      spare_root_("troupe-tables"),
      first_rows_(job.init.tables() ? as_stored(job.init.tables()) : nullptr) {
  if (!job.model_file.empty())
    writable_ = {tables_folder_for(job.model_file), fs::absolute(job.model_file).parent_path() / "checkpoints/tables"};
  if (job.resume) readable_.emplace_back(CheckpointContents::of(*job.resume).tables.folder);
  for (const auto& listener : job.listeners) {
    const auto* names = dynamic_cast<const NamesRowFolders*>(listener.get());
    if (names == nullptr) continue;
    for (const fs::path& folder : names->folders_to_write()) writable_.push_back(fs::absolute(folder));
    for (const fs::path& folder : names->folders_to_read()) readable_.push_back(fs::absolute(folder));
  }
  readable_.insert(readable_.end(), writable_.begin(), writable_.end());
}

std::optional<fs::path> RowFolders::own(const Paths& folders, const fs::path& folder) const {
  check_folder(folder);
  if (is_coordinator_) return folder;
  const auto found = std::ranges::find_if(folders, [&](const fs::path& each) { return is_same_folder(folder, each); });
  return found == folders.end() ? std::nullopt : std::optional(*found);
}

fs::path RowFolders::spare_folder_for(const fs::path& folder) const {
  return spare_root_ / folder.lexically_normal().relative_path();
}

void RowFolders::reserve(const fs::path& file) const {
  require(is_coordinator_, "only the coordinator reserves files");
  check_file(file);
  fs::create_directories(file.parent_path());
  // If it cannot be made, the server that writes the rows reports why.
  const std::ofstream empty(reservation_of(file));
}

fs::path RowFolders::place_to_write(const fs::path& file) {
  check_file(file);
  if (const std::optional<fs::path> folder = own(writable_, file.parent_path())) return *folder / file.filename();
  const std::scoped_lock lock(mutex_);
  if (is_reserved(file)) {
    if (std::ranges::count(readable_, file.parent_path()) == 0) readable_.push_back(file.parent_path());
    return file;
  }
  const fs::path folder = spare_folder_for(file.parent_path());
  fs::path spare = folder / file.filename();
  require(!fs::exists(spare), "{} is already there", spare.string());
  if (!spare_files_.contains(folder))
    log_.info("this node does not share {}, so it keeps its rows in {}", file.parent_path().string(),
              fs::absolute(folder).string());
  spare_files_[folder].insert(file.filename());
  return spare;
}

std::optional<LocalRowFile> RowFolders::find(const fs::path& folder, const RowFile& file) {
  if (first_rows_ && file_names(first_rows_->saved()).contains(file.name)) {
    if (LocalRowFile held = first_rows_->file(file.name); held.has_size(file.bytes)) return held;
  }
  const std::scoped_lock lock(mutex_);
  if (const std::optional<fs::path> allowed = own(readable_, folder)) {
    if (LocalRowFile found = LocalRowFile::opened(*allowed / file.name); found.has_size(file.bytes)) return found;
  }
  // The coordinator may have moved its folder since the save, or may reach it through a link.
  std::error_code absent;
  for (const fs::directory_entry& entry :
       fs::recursive_directory_iterator(spare_root_, fs::directory_options::skip_permission_denied, absent)) {
    if (entry.path().filename() != file.name) continue;
    if (LocalRowFile found = LocalRowFile::opened(entry.path()); found.has_size(file.bytes)) return found;
  }
  return std::nullopt;
}

std::optional<fs::path> RowFolders::missing_file(const SavedTables& saved, std::size_t part) {
  check_manifest(saved);
  for (const RowFile& file : saved.parts.at(part).files) {
    if (!find(saved.folder, file)) return fs::path(saved.folder) / file.name;
  }
  return std::nullopt;
}

RowSource RowFolders::read_part(const SavedTables& saved, std::size_t part) {
  check_manifest(saved);
  return troupe::read_part(saved, part, [&](const RowFile& file) {
    std::optional<LocalRowFile> found = find(saved.folder, file);
    if (!found) reject("{}: this node does not have the file", (fs::path(saved.folder) / file.name).string());
    return std::move(*found);
  });
}

void RowFolders::remove(const fs::path& folder, const std::set<std::string>& kept, std::uint64_t step) {
  if (const std::optional<fs::path> allowed = own(writable_, folder)) return remove_row_files(*allowed, kept, step);
  const std::scoped_lock lock(mutex_);
  const fs::path spare = spare_folder_for(folder);
  if (!fs::is_directory(spare)) return;
  std::set<std::string>& of_this_run = spare_files_[spare];
  of_this_run.insert(kept.begin(), kept.end());
  std::set<std::string> staying = kept;
  for (const fs::directory_entry& entry : fs::directory_iterator(spare)) {
    if (!of_this_run.contains(entry.path().filename())) staying.insert(entry.path().filename());
  }
  remove_row_files(spare, staying, step);
}

}  // namespace troupe
