#include "models/cpu/zero_rows.hpp"

#include <algorithm>

namespace troupe::cpu {

NonZeroRows::NonZeroRows(std::span<const float> matrix, std::size_t width, ScratchBuffer& room)
    : all_(matrix.size() / width), rows_(reinterpret_cast<std::size_t*>(room.bytes(all_ * sizeof(std::size_t))), all_) {
  const auto is_zero = [&](std::size_t row) {
    const float* first = &matrix[row * width];
    return first[0] == 0 && vector_code().count_zeros(width, first) == width;
  };
  // A sample spares most products the search. Its step is a prime, so that it meets all positions of a sequence.
  constexpr std::size_t sampled = 24;
  constexpr std::size_t step = 7919;
  bool has_zeros = false;
  for (std::size_t i = 1; i <= std::min(sampled, all_); ++i) has_zeros |= is_zero(i * step % all_);
  std::size_t found = 0;
  for (std::size_t row = 0; row < all_; ++row) {
    if (!has_zeros || !is_zero(row)) rows_[found++] = row;
  }
  rows_ = rows_.first(found);
}

const float* NonZeroRows::gather(const float* matrix, std::size_t width, ScratchBuffer& room) const {
  float* gathered = room.floats(all_ * width);
  tiles_of_rows(count(), width).for_each([&](Range own) {
    for (std::size_t i = own.begin; i < own.end; ++i)
      std::copy_n(matrix + (rows_[i] * width), width, gathered + (i * width));
  });
  return gathered;
}

void NonZeroRows::scatter(const float* gathered, std::size_t width, float* matrix) const {
  tiles_of_rows(count(), width).for_each([&](Range own) {
    for (std::size_t i = own.begin; i < own.end; ++i) {
      std::fill(matrix + (i == 0 ? 0 : (rows_[i - 1] + 1) * width), matrix + (rows_[i] * width), 0.0F);
      std::copy_n(gathered + (i * width), width, matrix + (rows_[i] * width));
    }
  });
  std::fill(matrix + ((rows_.back() + 1) * width), matrix + (all_ * width), 0.0F);
}

}  // namespace troupe::cpu
