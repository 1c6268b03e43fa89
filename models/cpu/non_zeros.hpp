#pragma once

// What the kernels that skip zeros share. After a ReLU or a max pooling, most values or most gradients are zero.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "models/cpu/simd.hpp"

namespace troupe {

/// A part of a row-major matrix.
struct View {
  const float* data = nullptr;
  std::size_t rows = 0;
  std::size_t columns = 0;
  std::size_t stride = 0;
};

/// Factors, each with the place of the row that it multiplies.
struct Terms {
  const float* values;
  const std::uint32_t* offsets;
  std::size_t count;
};

/// A matrix's non-zeros, as one list for each row.
class NonZeros {
 public:
  /// Empties the lists, and makes room for a matrix of that size however dense it is.
  void reset(std::size_t size);
  /// Adds a list for each row. A non-zero's offset is its column times `offset_step`.
  void gather(View matrix, std::uint32_t offset_step);

  [[nodiscard]] Terms list(std::size_t index) const {
    return {values_.data() + ends_[index], offsets_.data() + ends_[index], ends_[index + 1] - ends_[index]};
  }

 private:
  std::vector<float> values_;
  std::vector<std::uint32_t> offsets_;
  std::vector<std::size_t> ends_;
};

/// Whether this processor can run these kernels, and at most that share of the values is not zero.
bool is_sparse(const float* values, std::size_t size, double highest_density);

/// Sums the terms' rows, `vectors` wide, in registers, and stores that in `result` or adds it there.
template <class Vector, std::size_t vectors>
TROUPE_INLINE_SIMD void sum_rows(Terms terms, const float* rows, bool accumulate, float* result) {
  auto* stored = Unaligned<Vector>::at(result);
  Vector sums[vectors];  // NOLINT(modernize-avoid-c-arrays): std::array would drop the vector attribute
#pragma GCC unroll 16
  for (std::size_t v = 0; v < vectors; ++v) sums[v] = accumulate ? stored[v] : Vector{};
  for (std::size_t i = 0; i < terms.count; ++i) {
    const auto* row = Unaligned<Vector>::at(rows + terms.offsets[i]);
#pragma GCC unroll 16
    for (std::size_t v = 0; v < vectors; ++v) sums[v] += terms.values[i] * row[v];
  }
#pragma GCC unroll 16
  for (std::size_t v = 0; v < vectors; ++v) stored[v] = sums[v];
}

}  // namespace troupe
