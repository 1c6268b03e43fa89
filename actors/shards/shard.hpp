#pragma once

#include "actors/shards/parameters.hpp"
#include "storage/tables/sparse_table.hpp"

namespace troupe {

/// One copy of a shard: a slice of the dense state, and rows. It is used on one thread, and is never in a handler.
class Shard {
 public:
  Shard(const Node& node, std::uint32_t index, std::uint32_t count);
  /// A trainer's own copy of everything, which admits every row and keeps a bounded number.
  explicit Shard(const Node& node);

  [[nodiscard]] const Slice& slice() const { return slice_; }
  void set_slice(Slice slice);
  [[nodiscard]] const TableSet& tables() const { return tables_; }
  void insert(const RowBlock& block);

  [[nodiscard]] Pulled read(const Pull& pull) const;
  /// The sum of the pushes, in their order.
  [[nodiscard]] Push merge(const std::vector<Push>& pushes, std::span<const double> weights) const;
  /// The sums of squares of a gradient, by tensor and then by table.
  [[nodiscard]] std::vector<double> measure(const Push& push, std::span<const double> policy_scales) const;
  /// Works an update out without applying it, and returns whether all values would be finite.
  bool try_update(const Push& push, const ShardUpdate& update);
  /// Returns false, and changes nothing, if a value would not be finite. It uses the work of a trial just before.
  bool update(const Push& push, const ShardUpdate& update);
  /// The same for an update that is known to be finite, and faster. If it does return false, the shard is damaged.
  bool commit(const Push& push, const ShardUpdate& update);
  /// Moves on by these steps: caps the tables, and shrinks those that are due.
  void pass(Range steps);
  void keep_best();
  /// No weight and no optimizer state has a larger magnitude.
  [[nodiscard]] float largest() const;

  /// Writes a file, and returns the files that together have the shard.
  SavedPart save(const SaveRows& request);

 private:
  /// Calls `visit(tensor, range)` for each block of the slice, with the range counted from the slice's start.
  template <class Visit>
  void for_each_block(Visit visit) const;
  [[nodiscard]] std::optional<ModelState> step_dense(const Floats& values, const ShardUpdate& update) const;
  /// Steps that part of the rows into the table's draft, which `store_rows` writes back.
  bool step_rows(std::size_t table, const PushedRows& rows, Range part, const ShardUpdate& update);
  void store_rows(std::size_t table, const PushedRows& rows, Range part, const ShardUpdate& update);

  const Node& node_;
  Range range_;
  Slice slice_;
  TableSet tables_;
  /// The last trial: its tickets, and what it made of the dense state and of the rows.
  std::vector<std::uint64_t> tried_;
  std::optional<ModelState> dense_draft_;
  std::vector<SparseTable::Draft> drafts_;
  /// Of all that the rows have ever held.
  float largest_in_rows_ = 0;
  std::string last_file_;
  std::uint64_t last_saved_step_ = 0;
};

/// What turns a summed gradient into its mean, within the job's limit on the norm.
double gradient_scale(const CheckedJob& checked, double weight, std::span<const double> squares);
/// Whether gradients must be measured before they are applied.
bool measures_gradients(const CheckedJob& checked);

}  // namespace troupe
