#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <vector>

#include "core/aligned.hpp"
#include "core/range.hpp"
#include "models/window.hpp"

namespace troupe {

/// As a chain of `formula::beats` from `best` on, but for vectors too. The winner is -1 if there is none.
template <class Float, class Integer>
[[gnu::always_inline]] inline void take_best_of_four(const std::array<Float, 4>& values, Float& best, Integer& winner) {
  const Float floor = best;
#pragma GCC unroll 4
  for (const Float& value : values) best = value > best ? value : best;
#pragma GCC unroll 4
  for (int tap = 3; tap >= 0; --tap) winner = values[tap] == best ? tap : winner;
  winner = best == floor ? -1 : winner;
#pragma GCC unroll 4
  for (int tap = 3; tap >= 0; --tap) {
    const auto is_nan = values[tap] != values[tap];  // NOLINT(misc-redundant-expression)
    best = is_nan ? values[tap] : best;
    winner = is_nan ? tap : winner;
  }
}

/// Works on any run of a portion's samples, at which the pointers begin, and remembers each one's winners.
class MaxPooling {
 public:
  MaxPooling() = default;
  explicit MaxPooling(const Window& window) : window_(window) {}

  void absorb_relu() { floor_ = 0; }
  [[nodiscard]] std::size_t in_size() const { return window_.height * window_.width * window_.channels; }
  [[nodiscard]] std::size_t out_size() const { return window_.out_height() * window_.out_width() * window_.channels; }
  /// The usual pooling, in which each input is in one square of four.
  [[nodiscard]] bool halves_the_image() const;
  [[nodiscard]] float floor() const { return floor_; }
  /// Room for the taps that won in so many samples.
  std::int32_t* winners(std::size_t samples);

  void forward(Range samples, const float* input, float* output);
  void backward(Range samples, const float* output_gradient, float* input_gradient) const;
  /// For each channel, the sum of what `backward` would give for the first so many samples.
  void sum_input_gradient(std::size_t samples, const float* output_gradient, float* sums) const;

 private:
  Window window_;
  /// What an input must beat to be the output, and to get a gradient.
  float floor_ = -std::numeric_limits<float>::infinity();
  std::vector<std::int32_t, CacheLineAllocator<std::int32_t>> winners_;
};

}  // namespace troupe
