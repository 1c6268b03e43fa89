#pragma once

#include "models/cpu/kernels.hpp"
#include "models/cpu/simd.hpp"

namespace troupe {

/// Computes the product by skipping the zeros in its left operand, if there are enough of them to beat a dense
/// kernel, and returns whether it did.
bool multiply_if_sparse(const Product& product, Lanes lanes = Lanes::widest);

/// Makes the backward passes skip the zeros in the output's gradient, whenever there are enough of them.
std::unique_ptr<Convolution> with_sparse_backward(std::unique_ptr<Convolution> dense, const Window& window,
                                                  std::size_t out_channels);

}  // namespace troupe
