#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "troupe/export.hpp"

namespace troupe {

/// Sizes from the outermost dimension inwards. The empty shape holds one number.
using Shape = std::vector<std::size_t>;

/// How many numbers a shape holds. Throws InputError past 2^40.
TROUPE_API std::size_t element_count(const Shape& shape);

/// A named part of a model's flat vector. Tensors lie one after another, in the order of their declaration.
struct Tensor {
  std::string name{};
  Shape shape{};
  /// False for state that the optimizer leaves alone, such as a running mean.
  bool trained = true;

  bool operator==(const Tensor&) const = default;
};

}  // namespace troupe
