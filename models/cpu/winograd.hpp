#pragma once

// Winograd's convolution, for 3 x 3 filters with stride 1. It transforms squares of the images and the filters, so
// that 16 matrix products do the work of 36. Images are channels-last.

#include "models/cpu/kernels.hpp"

namespace troupe::cpu {

/// Whether the shapes allow it, and are large enough to repay the transforms.
bool suits_winograd(const op::Filters& filters, std::size_t samples);

// The calls are those of the convolution's three operations.

void winograd_output(const op::Filters& filters, const Call& call, Epilogue epilogue);
void winograd_input_gradient(const op::Filters& filters, const Call& call);
void winograd_filter_gradient(const op::Filters& filters, const Call& call);

}  // namespace troupe::cpu
