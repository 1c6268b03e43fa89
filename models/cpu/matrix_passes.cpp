#include <algorithm>

#include "core/vector_math.hpp"
#include "models/cpu/kernels.hpp"

namespace troupe {

void transpose(std::size_t count, std::size_t rows, std::size_t columns, const float* from, float* to) {
  constexpr std::size_t tile = 16;
  for (std::size_t matrix = 0; matrix < count; ++matrix, from += rows * columns, to += rows * columns) {
    for (std::size_t top = 0; top < rows; top += tile) {
      const std::size_t bottom = std::min(top + tile, rows);
      for (std::size_t column = 0; column < columns; ++column) {
        for (std::size_t row = top; row < bottom; ++row) to[(column * rows) + row] = from[(row * columns) + column];
      }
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
