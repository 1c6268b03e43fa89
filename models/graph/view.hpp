#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "troupe/tensor.hpp"

namespace troupe::graph {

using Strides = std::vector<std::ptrdiff_t>;

/// Those of a tensor whose numbers follow one another.
Strides strides_of(const Shape& shape);

/// Where each number of one tensor lies in another: a transposition, a slice or, with a stride of 0, a repetition.
/// Only such a stride may lead to a place twice. It is plain data, so that a GPU's kernels can take it.
struct View {
  static constexpr std::size_t most_dimensions = 8;

  /// Joins the dimensions that it can. Throws InputError if too many are left.
  static View of(const Shape& shape, const Strides& strides, std::size_t offset = 0);

  [[nodiscard]] constexpr std::size_t count() const {
    std::size_t product = 1;
    for (std::size_t i = 0; i < rank; ++i) product *= sizes[i];
    return product;
  }

  /// Of the number that has this index in the view.
  [[nodiscard]] constexpr std::size_t place(std::size_t index) const {
    std::size_t sum = offset;
    for (std::size_t i = rank; i-- > 0; index /= sizes[i]) sum += index % sizes[i] * strides[i];
    return sum;
  }

  /// Whether it is all of a tensor of that size, in its order.
  [[nodiscard]] bool is_whole(std::size_t size) const { return rank == 1 && strides[0] == 1 && sizes[0] == size; }
  /// The view that undoes this one, if it only reorders a tensor of that size.
  [[nodiscard]] std::optional<View> inverse(std::size_t size) const;

  /// At least 1.
  std::size_t rank = 0;
  std::array<std::size_t, most_dimensions> sizes{};
  std::array<std::ptrdiff_t, most_dimensions> strides{};
  std::size_t offset = 0;
};

}  // namespace troupe::graph
