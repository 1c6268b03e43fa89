#pragma once

#include <cmath>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/layers/built_in.hpp"
#include "troupe/sequences.hpp"

namespace troupe {

template <class SomeLayer, class... Options>
LayerFactory factory_of(const Options&... options) {
  return [=] { return std::make_unique<SomeLayer>(options...); };
}

/// The mean of each channel of an image.
LayerFactory channel_means();
/// The attention alone, on each position's queries, keys and values side by side. It has no tensors.
LayerFactory packed_attention(AttentionOptions options);

/// A batch norm's step. Both lie as `op::BatchNorm` has them.
void update_running_statistics(std::span<float> running, std::span<const double> sums, double momentum);

class SequenceLayer : public BuiltInLayer {
 public:
  [[nodiscard]] bool takes_any_length() const final { return true; }
};

inline void require_sequence(std::string_view layer, const Shape& input) {
  require(input.size() == 2, "{}: it needs samples of [length, width], not {}", layer, to_text(input));
}

/// From the input that marks a sequence's padding: 0 there, and 1 elsewhere. Without one, it is 1 everywhere.
graph::ValueId add_activity(graph::Graph& graph, std::span<const graph::ValueId> marks, std::size_t length,
                            std::size_t padding);
/// Gives each sample that number in each place.
graph::ValueId add_filled(graph::Graph& graph, const Shape& shape, float number);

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
