#include <algorithm>

#include "models/layers/common.hpp"

namespace troupe {
namespace {

class LocalResponseNorm final : public BuiltInLayer {
 public:
  explicit LocalResponseNorm(LocalResponseNormOptions options) : options_(options) {}

  LayerSpec build(const Shape& input) override {
    const auto [size, alpha, beta, k] = options_;
    require(input.size() >= 2, "local_response_norm: it needs samples with channels first, not {}", to_text(input));
    require(size > 0 && k > 0 && alpha >= 0 && std::isfinite(alpha + beta + k),
            "local_response_norm: size and k must be above 0, and alpha at least 0");
    formula_ = {input[0], size, static_cast<float>(alpha / static_cast<double>(size)), static_cast<float>(beta),
                static_cast<float>(k)};
    return {.output = input,
            .description = fmt::format("local_response_norm size={} alpha={} beta={} k={}", size, alpha, beta, k),
            .layout = Layout::channels_last};
  }

  [[nodiscard]] LayerSettings settings() const override {
    return {"local_response_norm",
            {{"size", options_.size}, {"alpha", options_.alpha}, {"beta", options_.beta}, {"k", options_.k}}};
  }
  [[nodiscard]] Operation operation() const override { return formula::Neighbourhood(formula_); }

  void forward(const LayerPass& pass) override {
    for (std::size_t i = 0; i < pass.output.size(); ++i) pass.output[i] = formula_.value(pass.input.data(), i);
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    const formula::Recorded<float> recorded{pass.input.data(), pass.output.data(), gradients.output.data()};
    for (std::size_t i = 0; i < gradients.input.size(); ++i) gradients.input[i] = formula_.gradient(recorded, i);
  }

 private:
  LocalResponseNormOptions options_;
  formula::LocalResponse formula_;
};

class AdaptiveAvgPool2d final : public BuiltInLayer {
 public:
  explicit AdaptiveAvgPool2d(std::size_t size) : size_(size) {}

  LayerSpec build(const Shape& input) override {
    require(size_ > 0, "adaptive_avg_pool2d: size must be above 0");
    const Window image = window_over("adaptive_avg_pool2d", input, 1, 1, 0);
    formula_ = {image.channels, image.height, image.width, size_};
    return {.output = {image.channels, size_, size_},
            .description = "adaptive_avg_pool2d",
            .layout = Layout::channels_last};
  }

  [[nodiscard]] LayerSettings settings() const override { return {"adaptive_avg_pool2d", {{"size", size_}}}; }
  [[nodiscard]] Operation operation() const override {
    if (size_ == 1) return operation::ChannelMeans{formula_.channels};
    if (formula_.height == size_ && formula_.width == size_) return operation::Reshape{};
    return formula::Neighbourhood(formula_);
  }

  void forward(const LayerPass& pass) override {
    std::ranges::fill(pass.output, 0.0F);
    for (std::size_t window = 0; window < pass.samples * size_ * size_; ++window) {
      formula_.for_each_pixel_in(window, [&](std::size_t offset, float share) {
        add_share(&pass.input[offset], share, &pass.output[window * formula_.channels]);
      });
    }
  }

  void backward(const LayerPass& /*pass*/, const LayerGradients& gradients) override {
    std::ranges::fill(gradients.input, 0.0F);
    for (std::size_t pixel = 0; pixel < gradients.input.size() / formula_.channels; ++pixel) {
      formula_.for_each_window_over(pixel, [&](std::size_t offset, float share) {
        add_share(&gradients.output[offset], share, &gradients.input[pixel * formula_.channels]);
      });
    }
  }

 private:
  void add_share(const float* from, float share, float* to) const {
    for (std::size_t channel = 0; channel < formula_.channels; ++channel) to[channel] += share * from[channel];
  }

  std::size_t size_;
  formula::AdaptiveMeans formula_;
};

}  // namespace

LayerFactory local_response_norm(LocalResponseNormOptions options) { return factory_of<LocalResponseNorm>(options); }
LayerFactory adaptive_avg_pool2d(std::size_t size) { return factory_of<AdaptiveAvgPool2d>(size); }

}  // namespace troupe
