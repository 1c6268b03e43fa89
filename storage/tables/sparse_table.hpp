#pragma once

#include <array>
#include <memory>

#include "core/saved_tables.hpp"
#include "storage/tables/row_map.hpp"
#include "troupe/job.hpp"

namespace troupe {

/// One shard's rows of one table. What it holds follows from the updates alone, and not from the order that the
/// rows lie in, so that copies stay equal. Several threads may call its const functions at once.
class SparseTable {
 public:
  struct Limits {
    std::uint32_t admit_after = 1;
    std::uint64_t max_rows = std::numeric_limits<std::uint64_t>::max();
  };

  /// Copies of rows, each followed by its optimizer's state, so that a bad update can be thrown away.
  struct Draft {
    std::vector<std::uint32_t> numbers{};
    std::vector<float> values{};
  };

  /// `state` floats follow each row.
  SparseTable(const Table& table, std::uint64_t seed, std::size_t state, Limits limits);

  [[nodiscard]] std::size_t width() const { return table_.width; }
  [[nodiscard]] const RowMap& map(MapKind kind) const { return maps_.at(static_cast<std::size_t>(kind)); }
  /// With `best`, these two describe the table as it was at `keep_best`, if that has been called.
  [[nodiscard]] std::uint64_t size(bool best) const;
  void read(std::span<const std::uint64_t> keys, bool best, std::span<float> rows) const;

  /// The keys must be distinct, and nothing may change the table between these two.
  void draft(std::span<const std::uint64_t> keys, Draft& draft) const;
  void store(std::span<const std::uint64_t> keys, std::span<const float> sightings, const Draft& draft,
             std::uint64_t step);
  /// Brings the table within its limit.
  void trim(std::uint64_t step);
  void shrink(const Shrink& options, std::uint64_t step);
  void keep_best();

  /// Adds or replaces records. Those that are too short for this table get a state of zeros.
  void insert(const RowBlock& block);
  /// The best rows are those in the undo map, which `insert` fills.
  void resume_best() { keeps_undo_ = true; }
  /// Whether anything but adding and updating has happened to the map since the last call.
  bool take_was_rewritten(MapKind kind);

 private:
  RowMap& editable(MapKind kind) { return maps_.at(static_cast<std::size_t>(kind)); }
  void first_values(std::uint64_t key, float* row) const;
  /// Counts the sightings, and returns them all if they are now enough, or else 0.
  float admit(std::uint64_t key, float sightings, std::uint32_t step);
  void remember(std::uint64_t key, std::uint32_t number, std::uint32_t step);
  template <class Predicate>
  void drop_if(MapKind kind, std::uint32_t step, Predicate drops);

  Table table_;
  Random random_;
  Limits limits_;
  std::array<RowMap, maps_in_a_table> maps_;
  std::array<bool, maps_in_a_table> was_rewritten_{};
  bool keeps_undo_ = false;
};

/// A shard's rows of all tables.
using TableSet = std::vector<std::shared_ptr<SparseTable>>;

/// Marks a key in the undo map that had no row.
constexpr float count_of_no_row = -1;

}  // namespace troupe
