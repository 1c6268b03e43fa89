#include <algorithm>

#include "models/layers/common.hpp"

namespace troupe {
namespace {

/// y = x / d^beta, where d = k + alpha * the mean of x * x over `size` neighbouring channels.
class LocalResponseNorm final : public Layer {
 public:
  explicit LocalResponseNorm(LocalResponseNormOptions options) : options_(options) {}

  LayerSpec build(const Shape& input) override {
    const auto [size, alpha, beta, k] = options_;
    require(input.size() >= 2, "local_response_norm: it needs samples with channels first, not {}", to_text(input));
    require(size > 0 && k > 0 && alpha >= 0 && std::isfinite(alpha + beta + k),
            "local_response_norm: size and k must be above 0, and alpha at least 0");
    channels_ = input[0];
    return {.output = input,
            .description = fmt::format("local_response_norm size={} alpha={} beta={} k={}", size, alpha, beta, k),
            .layout = Layout::channels_last};
  }

  void forward(const LayerPass& pass) override {
    divisors_.resize(pass.input.size());
    for (std::size_t i = 0; i < pass.input.size(); ++i) {
      const Range near = neighbours(i);
      float squares = 0;
      for (const float value : near.of(pass.input)) squares += value * value;
      divisors_[i] = static_cast<float>(options_.k) + (share() * squares);
      pass.output[i] = pass.input[i] * power(divisors_[i]);
    }
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    std::ranges::fill(gradients.input, 0.0F);
    for (std::size_t i = 0; i < gradients.input.size(); ++i) {
      gradients.input[i] += gradients.output[i] * power(divisors_[i]);
      const float through_divisor =
          -2 * static_cast<float>(options_.beta) * share() * gradients.output[i] * pass.output[i] / divisors_[i];
      for (auto [other, end] = neighbours(i); other < end; ++other)
        gradients.input[other] += through_divisor * pass.input[other];
    }
  }

 private:
  [[nodiscard]] float share() const { return static_cast<float>(options_.alpha / static_cast<double>(options_.size)); }
  [[nodiscard]] float power(float divisor) const { return std::pow(divisor, -static_cast<float>(options_.beta)); }

  [[nodiscard]] Range neighbours(std::size_t i) const {
    const std::size_t channel = i % channels_;
    return {i - std::min(channel, options_.size / 2),
            i + 1 + std::min(channels_ - 1 - channel, (options_.size - 1) / 2)};
  }

  LocalResponseNormOptions options_;
  std::size_t channels_ = 0;
  std::vector<float> divisors_;
};

}  // namespace

LayerFactory local_response_norm(LocalResponseNormOptions options) { return factory_of<LocalResponseNorm>(options); }

}  // namespace troupe
