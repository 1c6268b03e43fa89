#pragma once

#include <atomic>
#include <mutex>

#include "core/log.hpp"
#include "storage/tables/stored_tables.hpp"

namespace troupe {

/// A listener that tells its node of folders with row files, whether or not it runs on that node.
class NamesRowFolders {
 public:
  virtual ~NamesRowFolders() = default;

  [[nodiscard]] virtual std::vector<std::filesystem::path> folders_to_write() const { return {}; }
  [[nodiscard]] virtual std::vector<std::filesystem::path> folders_to_read() const { return {}; }
};

/// Lets a node that does not load the first weights read the rows that its disk has for them. The path is that of a
/// model, a checkpoint or a run's folder.
std::shared_ptr<Listener> first_rows_beside(const std::filesystem::path& weights);

/// Lets a node keep rows in a run's folder into which it would not write the run.
std::shared_ptr<Listener> rows_in(const std::filesystem::path& run);

/// Decides where a node reads, writes and removes the row files that the coordinator names. A node other than the
/// coordinator does not take a folder on trust. It uses the first of these that applies:
///
/// 1. the named folder, if its own job names it too;
/// 2. the named folder, if this user has reserved the very file there, which shows that the coordinator shares the
///    disk. The coordinator removes those files itself;
/// 3. a folder under "troupe-tables" in the working directory, where it removes only files that this run has named.
///
/// Any thread may call it. A name that is not that of a row file is an InputError.
class RowFolders {
 public:
  RowFolders(const Job& job, bool is_coordinator, Log log);

  void set_coordinator(bool is_coordinator) { is_coordinator_ = is_coordinator; }

  /// On the coordinator, before a server is asked to write the file: leaves an empty NAME.partial.
  void reserve(const std::filesystem::path& file) const;
  std::filesystem::path place_to_write(const std::filesystem::path& file);

  /// The first of the part's files that this node lacks, has in another size, or may not read.
  std::optional<std::filesystem::path> missing_file(const SavedTables& saved, std::size_t part);
  /// The source throws InputError, naming the file, if one is damaged.
  RowSource read_part(const SavedTables& saved, std::size_t part);

  /// As `remove_row_files`.
  void remove(const std::filesystem::path& folder, const std::set<std::string>& kept, std::uint64_t step);

 private:
  using Paths = std::vector<std::filesystem::path>;

  /// This node's own path for the folder, if it is among those.
  [[nodiscard]] std::optional<std::filesystem::path> own(const Paths& folders,
                                                         const std::filesystem::path& folder) const;
  [[nodiscard]] std::filesystem::path spare_folder_for(const std::filesystem::path& folder) const;
  std::optional<LocalRowFile> find(const std::filesystem::path& folder, const RowFile& file);

  std::atomic<bool> is_coordinator_;
  Log log_;
  std::filesystem::path spare_root_;
  /// Null unless the job starts from saved rows.
  std::shared_ptr<const StoredTables> first_rows_;
  Paths writable_;

  std::mutex mutex_;
  Paths readable_;
  /// By spare folder, the files that this run has written or kept there.
  std::map<std::filesystem::path, std::set<std::string>> spare_files_;
};

}  // namespace troupe
