#pragma once

#include <memory>

#include "models/cpu/max_pooling.hpp"
#include "models/cpu/simd.hpp"

namespace troupe {

/// The convolution of an image, together with the pooling after it. It has so few terms in a sum that writing its
/// output would cost more than computing it, so only the pooled output leaves the registers.
class PooledStem {
 public:
  virtual ~PooledStem() = default;

  /// Operands are as for a `Convolution`, but the output and its gradient are the pooling's.
  virtual void forward(std::size_t samples, const float* input, const float* weights, const float* bias,
                       float* output) = 0;
  virtual void weights_gradient(std::size_t samples, const float* input, const float* output_gradient,
                                float* gradient) = 0;
};

/// Null unless the shapes and the processor suit it. It leaves the winners with the pooling, which must outlast it.
std::unique_ptr<PooledStem> pooled_stem(const Window& window, std::size_t out_channels, MaxPooling& pooling,
                                        Lanes lanes = Lanes::widest);

}  // namespace troupe
