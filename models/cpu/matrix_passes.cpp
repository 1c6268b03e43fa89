#include <algorithm>
#include <cstring>

#include "core/vector_math.hpp"
#include "models/cpu/kernels.hpp"

namespace troupe {
namespace {

using Four = float __attribute__((vector_size(16)));

void transpose_4x4(Strided<const float> from, Strided<float> to) {
  const auto load = [&](std::size_t row) {
    Four values;
    std::memcpy(&values, from.first + (row * from.stride), sizeof values);
    return values;
  };
  const auto store = [&](std::size_t row, Four values) {
    std::memcpy(to.first + (row * to.stride), &values, sizeof values);
  };
  const Four upper_left = __builtin_shufflevector(load(0), load(1), 0, 4, 1, 5);
  const Four upper_right = __builtin_shufflevector(load(0), load(1), 2, 6, 3, 7);
  const Four lower_left = __builtin_shufflevector(load(2), load(3), 0, 4, 1, 5);
  const Four lower_right = __builtin_shufflevector(load(2), load(3), 2, 6, 3, 7);
  store(0, __builtin_shufflevector(upper_left, lower_left, 0, 1, 4, 5));
  store(1, __builtin_shufflevector(upper_left, lower_left, 2, 3, 6, 7));
  store(2, __builtin_shufflevector(upper_right, lower_right, 0, 1, 4, 5));
  store(3, __builtin_shufflevector(upper_right, lower_right, 2, 3, 6, 7));
}

}  // namespace

void transpose(std::size_t count, std::size_t rows, std::size_t columns, const float* from, float* to) {
  constexpr std::size_t tile = 16;
  const std::size_t whole_rows = rows / 4 * 4;
  const std::size_t whole_columns = columns / 4 * 4;
  for (std::size_t matrix = 0; matrix < count; ++matrix, from += rows * columns, to += rows * columns) {
    for (std::size_t top = 0; top < whole_rows; top += tile) {
      const std::size_t bottom = std::min(top + tile, whole_rows);
      for (std::size_t column = 0; column < whole_columns; column += 4) {
        for (std::size_t row = top; row < bottom; row += 4)
          transpose_4x4({from + (row * columns) + column, columns}, {to + (column * rows) + row, rows});
      }
    }
    for (std::size_t column = 0; column < columns; ++column) {
      for (std::size_t row = column < whole_columns ? whole_rows : 0; row < rows; ++row)
        to[(column * rows) + row] = from[(row * columns) + column];
    }
  }
}

TROUPE_VECTORIZED void sum_columns(std::size_t rows, std::size_t columns, const float* matrix, float* sums) {
  std::fill_n(sums, columns, 0.0F);
  for (std::size_t row = 0; row < rows; ++row, matrix += columns) {
    for (std::size_t column = 0; column < columns; ++column) sums[column] += matrix[column];
  }
}

TROUPE_VECTORIZED void add_to_rows(std::size_t rows, std::size_t columns, const float* vector, float* matrix) {
  for (std::size_t row = 0; row < rows; ++row, matrix += columns) {
    for (std::size_t column = 0; column < columns; ++column) matrix[column] += vector[column];
  }
}

void copy_rows(std::size_t rows, std::size_t width, Strided<const float> from, Strided<float> to) {
  for (std::size_t row = 0; row < rows; ++row)
    std::copy_n(from.first + (row * from.stride), width, to.first + (row * to.stride));
}

}  // namespace troupe
