#pragma once

// Two ways to cut the flat vector. Both follow from the model alone, so every thread, GPU and node cuts alike.

#include <vector>

#include "core/range.hpp"
#include "troupe/tensor.hpp"

namespace troupe {

/// A piece of one tensor that fits a core's nearest cache.
struct Block {
  std::size_t tensor = 0;
  Range range{};
};

constexpr std::size_t largest_block = 4096;

std::vector<Block> blocks_of(const std::vector<Tensor>& tensors, std::size_t most = largest_block);

/// Runs of whole tensors that are summed together, in the order that a backward pass completes them: the last first.
/// Each but the final one has at least `least` floats.
std::vector<Range> buckets_of(const std::vector<Tensor>& tensors, std::size_t least = std::size_t{4} << 20U);

/// Follows a backward pass through the buckets.
class BucketProgress {
 public:
  explicit BucketProgress(std::span<const Range> buckets) : buckets_(buckets) {}

  /// The gradient is complete from `offset` on. Returns the numbers of the buckets that this newly covers.
  Range reach(std::size_t offset) {
    const std::size_t before = complete_;
    while (complete_ < buckets_.size() && buckets_[complete_].begin >= offset) ++complete_;
    return {before, complete_};
  }

 private:
  std::span<const Range> buckets_;
  std::size_t complete_ = 0;
};

}  // namespace troupe
