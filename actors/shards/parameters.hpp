#pragma once

// Cutting what a batch needs among the shards, and joining what they send.

#include "actors/compute/node.hpp"
#include "actors/shards/messages.hpp"

namespace troupe {

/// A shard's part of the dense vector. Parts are equal, unless the optimizer needs whole tensors.
Range slice_of(const CheckedJob& checked, std::uint32_t shard, std::uint32_t shards);
ModelState slice_of(const ModelState& state, Range slice);
/// One after another. A single part is not copied.
Floats concatenated(const std::vector<Floats>& parts, const FloatPool& pool);

/// The holder that a node reads from: itself if it can, and else by turns.
NodeId reader_of(const std::vector<NodeId>& holders, NodeId own, std::size_t turn);

/// The distinct keys among those named of one table, shard by shard.
struct KeySet {
  KeySet(std::span<const std::uint64_t> named, std::uint32_t shards, const FloatPool& pool);

  Keys keys;
  Floats sightings;
  /// For each named key, its place in `keys`.
  std::vector<std::uint32_t> numbers;
  /// Where each shard's keys begin, and where the last end.
  std::vector<std::size_t> firsts;
};

/// Weights, or something of their shape: the dense vector, and the rows of some keys of each table.
struct Parameters {
  Floats dense{};
  std::vector<Floats> rows{};

  /// From the answers of all shards, in order.
  static Parameters of(const std::vector<Pulled>& pulled, const FloatPool& pool);
};

/// The keys that some batches need.
class Needs {
 public:
  /// It calls the model, so it is not for a handler.
  Needs(const Node& node, std::span<const FetchedBatch> batches, std::uint32_t shards);

  [[nodiscard]] const std::vector<KeySet>& tables() const { return tables_; }
  [[nodiscard]] std::vector<Keys> keys_of(std::uint32_t shard) const;
  [[nodiscard]] std::vector<Floats> zeroed_rows() const;
  /// What the model gets for one of the batches.
  [[nodiscard]] std::vector<Rows> rows_for(std::size_t batch, const std::vector<Floats>& weights,
                                           const std::vector<Floats>& gradients) const;
  [[nodiscard]] Push push_to(std::uint32_t shard, const Parameters& values) const;

 private:
  const Node& node_;
  std::uint32_t shards_;
  std::vector<KeySet> tables_;
  /// For each table, where each batch's named keys begin, and where the last end.
  std::vector<std::vector<std::size_t>> batch_firsts_;
};

}  // namespace troupe
