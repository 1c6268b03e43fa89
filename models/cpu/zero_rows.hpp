#pragma once

// The gradients of a sequence's padding are rows of zeros. Products of the other rows alone give the same result
// sooner.

#include "models/cpu/tiles.hpp"

namespace troupe::cpu {

/// The rows of a matrix that have any number but zero or, if a sample finds no others, all of them.
class NonZeroRows {
 public:
  NonZeroRows(std::span<const float> matrix, std::size_t width, ScratchBuffer& room);

  [[nodiscard]] std::size_t count() const { return rows_.size(); }
  /// Whether leaving the others out saves more than the copies cost. A product of fewer than 4 rows has other bits.
  [[nodiscard]] bool are_few() const { return count() >= 4 && 8 * count() <= 7 * all_; }

  /// Copies these rows of a matrix of as many rows, one after another.
  const float* gather(const float* matrix, std::size_t width, ScratchBuffer& room) const;
  /// The reverse, with zeros in the other rows.
  void scatter(const float* gathered, std::size_t width, float* matrix) const;

 private:
  std::size_t all_;
  std::span<std::size_t> rows_;
};

}  // namespace troupe::cpu
