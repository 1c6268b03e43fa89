#include "models/cpu/max_pooling.hpp"

#include <algorithm>

#include "core/vector_math.hpp"
#include "models/formulas.hpp"

namespace troupe {
namespace {

TROUPE_VECTORIZED void take_maxima(Window window, const float* __restrict input, float* __restrict output,
                                   std::int32_t* __restrict winners) {
  window.for_each_pair([&](std::size_t out, std::size_t in, std::size_t tap) __attribute__((always_inline)) {
    const auto number = static_cast<std::int32_t>(tap);
    for (std::size_t channel = 0; channel < window.channels; ++channel) {
      const float value = input[in + channel];
      const float best = output[out + channel];
      const std::int32_t winner = winners[out + channel];
      const bool wins = formula::beats(value, best);
      output[out + channel] = wins ? value : best;
      winners[out + channel] = wins ? number : winner;
    }
  });
}

TROUPE_VECTORIZED void route_to_winners(Window window, const float* __restrict output_gradient,
                                        const std::int32_t* __restrict winners, float* __restrict input_gradient) {
  window.for_each_pair([&](std::size_t out, std::size_t in, std::size_t tap) __attribute__((always_inline)) {
    const auto number = static_cast<std::int32_t>(tap);
    for (std::size_t channel = 0; channel < window.channels; ++channel) {
      const float gradient = output_gradient[out + channel];
      input_gradient[in + channel] += winners[out + channel] == number ? gradient : 0.0F;
    }
  });
}

}  // namespace

void MaxPooling::forward(Range samples, const float* input, float* output) {
  const std::size_t size = out_size();
  winners_.resize(std::max(winners_.size(), samples.end * size));
  for (std::size_t sample = samples.begin; sample < samples.end; ++sample, input += in_size(), output += size) {
    std::fill_n(output, size, floor_);
    std::fill_n(&winners_[sample * size], size, -1);
    take_maxima(window_, input, output, &winners_[sample * size]);
  }
}

void MaxPooling::backward(Range samples, const float* output_gradient, float* input_gradient) const {
  for (std::size_t i = 0; i < samples.size(); ++i) {
    float* image = input_gradient + (i * in_size());
    std::fill_n(image, in_size(), 0.0F);
    route_to_winners(window_, output_gradient + (i * out_size()), &winners_[(samples.begin + i) * out_size()], image);
  }
}

}  // namespace troupe
