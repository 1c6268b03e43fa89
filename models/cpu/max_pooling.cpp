#include "models/cpu/max_pooling.hpp"

#include <algorithm>
#include <array>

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

/// Calls `visit(out, taps)` with the offsets of each output value and of the four inputs under it.
template <class Visit>
[[gnu::always_inline]] inline void for_each_square(const Window& window, Visit visit) {
  const std::size_t channels = window.channels;
  const std::size_t row = window.width * channels;
  for (std::size_t top = 0, out = 0; top < window.height * row; top += 2 * row) {
    for (std::size_t corner = top; corner < top + row; corner += 2 * channels, out += channels) {
      TROUPE_INDEPENDENT_ITERATIONS
      for (std::size_t in = corner; in < corner + channels; ++in)
        visit(out + in - corner, std::array{in, in + channels, in + row, in + row + channels});
    }
  }
}

TROUPE_VECTORIZED void take_maxima_of_squares(Window window, float floor, const float* __restrict input,
                                              float* __restrict output, std::int32_t* __restrict winners) {
  for_each_square(window, [&](std::size_t out, std::array<std::size_t, 4> taps) __attribute__((always_inline)) {
    float best = floor;
    std::int32_t winner = 0;
    take_best_of_four(std::array{input[taps[0]], input[taps[1]], input[taps[2]], input[taps[3]]}, best, winner);
    output[out] = best;
    winners[out] = winner;
  });
}

TROUPE_VECTORIZED void route_within_squares(Window window, const float* __restrict output_gradient,
                                            const std::int32_t* __restrict winners, float* __restrict input_gradient) {
  for_each_square(window, [&](std::size_t out, std::array<std::size_t, 4> taps) __attribute__((always_inline)) {
    const float gradient = output_gradient[out];
    const std::int32_t winner = winners[out];
#pragma GCC unroll 4
    for (std::int32_t tap = 0; tap < 4; ++tap) input_gradient[taps[tap]] = winner == tap ? gradient : 0.0F;
  });
}

TROUPE_VECTORIZED void sum_what_has_a_winner(std::size_t size, const float* __restrict output_gradient,
                                             const std::int32_t* __restrict winners, std::size_t channels,
                                             float* __restrict sums) {
  std::fill_n(sums, channels, 0.0F);
  for (std::size_t out = 0; out < size; out += channels) {
    for (std::size_t channel = 0; channel < channels; ++channel) {
      const float gradient = output_gradient[out + channel];
      sums[channel] += winners[out + channel] >= 0 ? gradient : 0.0F;
    }
  }
}

}  // namespace

bool MaxPooling::halves_the_image() const {
  return window_.kernel == 2 && window_.stride == 2 && window_.padding == 0 && window_.height % 2 == 0 &&
         window_.width % 2 == 0;
}

std::int32_t* MaxPooling::winners(std::size_t samples) {
  winners_.resize(std::max(winners_.size(), samples * out_size()));
  return winners_.data();
}

void MaxPooling::forward(Range samples, const float* input, float* output) {
  const std::size_t size = out_size();
  winners(samples.end);
  for (std::size_t sample = samples.begin; sample < samples.end; ++sample, input += in_size(), output += size) {
    if (halves_the_image()) {
      take_maxima_of_squares(window_, floor_, input, output, &winners_[sample * size]);
      continue;
    }
    std::fill_n(output, size, floor_);
    std::fill_n(&winners_[sample * size], size, -1);
    take_maxima(window_, input, output, &winners_[sample * size]);
  }
}

void MaxPooling::backward(Range samples, const float* output_gradient, float* input_gradient) const {
  for (std::size_t i = 0; i < samples.size(); ++i) {
    float* image = input_gradient + (i * in_size());
    const bool overwrites = halves_the_image();
    if (!overwrites) std::fill_n(image, in_size(), 0.0F);
    (overwrites ? route_within_squares : route_to_winners)(window_, output_gradient + (i * out_size()),
                                                           &winners_[(samples.begin + i) * out_size()], image);
  }
}

void MaxPooling::sum_input_gradient(std::size_t samples, const float* output_gradient, float* sums) const {
  sum_what_has_a_winner(samples * out_size(), output_gradient, winners_.data(), window_.channels, sums);
}

}  // namespace troupe
