#pragma once

#include <vector>

#include "troupe/weights.hpp"

namespace troupe {

/// The length of the flat vector that holds the tensors.
std::size_t total_size(const std::vector<Tensor>& tensors);

/// The weights in the order of `tensors`. Throws InputError if a name or a shape does not match.
Weights arranged(const Weights& weights, const std::vector<Tensor>& tensors);

}  // namespace troupe
