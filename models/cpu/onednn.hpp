#pragma once

#include "models/cpu/kernels.hpp"

namespace troupe::cpu {

/// For products, and for convolutions without groups. Operands are all floats or all bf16, and sums are floats.
/// It is only in a build that has oneDNN.
Kernel onednn_kernel(const graph::Operation& operation, const Signature& values);

}  // namespace troupe::cpu
