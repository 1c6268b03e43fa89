#pragma once

#include <span>

#include "core/range.hpp"
#include "troupe/random.hpp"
#include "troupe/tensor.hpp"

namespace troupe {

/// Adds noise of that deviation to a range of the flat vector, apart from untrained tensors. An element's noise follows
/// from `random` and its place, with the same bits on any processor: it is the sum of eight uniform numbers.
void add_noise(const std::vector<Tensor>& tensors, Range range, Random random, float deviation,
               std::span<float> vector);

}  // namespace troupe
