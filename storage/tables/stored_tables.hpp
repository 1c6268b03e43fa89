#pragma once

#include <future>
#include <mutex>

#include "storage/tables/row_files.hpp"

namespace troupe {

/// Tables that no longer change: the shards that a run has left in this process, or the files of a save.
class StoredTables final : public Tables {
 public:
  StoredTables(std::vector<Table> tables, std::uint64_t seed, std::vector<TableSet> shards, bool best);
  /// Opens the files that this machine has, so that a later save cannot take them away. A shard's files are read when
  /// one of its rows is first looked up.
  explicit StoredTables(SavedTables saved);

  [[nodiscard]] const std::vector<Table>& list() const override { return saved_.tables; }
  [[nodiscard]] std::uint64_t size(std::string_view table) const override;
  [[nodiscard]] std::vector<float> look_up(std::string_view table, std::span<const std::uint64_t> keys) const override;
  void visit(std::string_view table, const Visitor& visitor) const override;

  /// It has no parts if the rows were never in files.
  [[nodiscard]] const SavedTables& saved() const { return saved_; }
  /// Each row once, with at most one shard more in memory.
  [[nodiscard]] RowSource rows() const;

  /// One of the files that `saved` names.
  [[nodiscard]] LocalRowFile file(const std::string& name) const { return files_.at(name); }
  /// Whether this machine had all of those files.
  [[nodiscard]] bool has_all_files() const;
  /// Gives the folder the files that it lacks, and returns their manifest there. If some are on other machines, it
  /// copies nothing and returns `saved`.
  [[nodiscard]] SavedTables copy_files_to(const std::filesystem::path& folder) const;

 private:
  [[nodiscard]] RowSource saved_rows(std::size_t part) const;
  [[nodiscard]] TableSet shard(std::size_t index, bool keeps) const;

  SavedTables saved_;
  std::map<std::string, LocalRowFile> files_;
  bool best_ = false;
  mutable std::mutex mutex_;
  mutable std::vector<TableSet> shards_;
};

/// Tables that stand for others.
class TablesInUse : public Tables {
 public:
  /// Throws Error while their run goes on, or if it has left no rows here.
  [[nodiscard]] virtual std::shared_ptr<const StoredTables> stored() const = 0;
};

/// Tables in memory, of the rows that `visit` gives for each name.
std::shared_ptr<const StoredTables> copy_rows(
    const std::vector<Table>& tables, std::uint64_t seed,
    const std::function<void(const std::string&, const Tables::Visitor&)>& visit);

/// A host's own implementation is copied.
std::shared_ptr<const StoredTables> as_stored(const std::shared_ptr<const Tables>& tables);

using ShardReader =
    std::function<std::future<std::vector<float>>(std::uint32_t shard, std::span<const std::uint64_t> keys)>;

/// Asks all shards before it waits for any, and puts the rows back in the keys' order.
std::vector<float> look_up_by_shard(std::span<const std::uint64_t> keys, std::size_t width, std::uint32_t shards,
                                    const ShardReader& read);

}  // namespace troupe
