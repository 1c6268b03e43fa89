#pragma once

#include <cmath>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/layers/built_in.hpp"

namespace troupe {

template <class SomeLayer, class... Options>
LayerFactory factory_of(Options... options) {
  return [=] { return std::make_unique<SomeLayer>(options...); };
}

/// The mean of each channel of an image.
LayerFactory channel_means();

/// PyTorch's default for the weights and biases of linear and convolution layers.
inline void initialize_by_fan_in(std::span<float> weights, std::size_t fan_in, Random& random) {
  const float bound = 1 / std::sqrt(static_cast<float>(fan_in));
  for (float& weight : weights) weight = random.uniform(-bound, bound);
}

inline graph::Window window_over(std::string_view layer, const Shape& input, std::size_t kernel, std::size_t stride,
                                 std::size_t padding) {
  require(input.size() == 3, "{}: it needs samples of [channels, height, width], not {}", layer, to_text(input));
  require(kernel > 0 && stride > 0, "{}: its kernel and stride must be above 0", layer);
  require(padding <= 1U << 16U, "{}: its padding must be at most 65536", layer);
  require(kernel <= std::min(input[1], input[2]) + (2 * padding), "{}: its kernel of {} is larger than the input {}",
          layer, kernel, to_text(input));
  return {input[0], input[1], input[2], kernel, stride, padding};
}

}  // namespace troupe
