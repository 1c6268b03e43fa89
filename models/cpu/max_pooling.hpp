#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "core/range.hpp"
#include "models/window.hpp"

namespace troupe {

/// Works on any run of a portion's samples, at which the pointers begin, and remembers each one's winners.
class MaxPooling {
 public:
  MaxPooling() = default;
  explicit MaxPooling(const Window& window) : window_(window) {}

  void absorb_relu() { floor_ = 0; }
  [[nodiscard]] std::size_t in_size() const { return window_.height * window_.width * window_.channels; }
  [[nodiscard]] std::size_t out_size() const { return window_.out_height() * window_.out_width() * window_.channels; }

  void forward(Range samples, const float* input, float* output);
  void backward(Range samples, const float* output_gradient, float* input_gradient) const;

 private:
  Window window_;
  /// What an input must beat to be the output, and to get a gradient.
  float floor_ = -std::numeric_limits<float>::infinity();
  std::vector<std::int32_t> winners_;
};

}  // namespace troupe
