#include <algorithm>

#include "models/cpu/max_pooling.hpp"
#include "models/layers/common.hpp"

namespace troupe {
namespace {

class Pooling : public BuiltInLayer {
 public:
  Pooling(const char* name, Pool2dOptions options) : name_(name), options_(options) {}

  LayerSpec build(const Shape& input) override {
    const auto [kernel, stride, padding, ceil_mode] = options_;
    window_ = window_over(name_, input, kernel, stride == 0 ? kernel : stride, padding);
    require(padding <= kernel / 2, "{}: its padding must be at most half of its kernel", name_);
    window_.ceil_mode = ceil_mode;
    const Shape output = {window_.channels, window_.out_height(), window_.out_width()};
    in_size_ = element_count(input);
    out_size_ = element_count(output);
    return {.output = output,
            .description = fmt::format("{} kernel={} stride={} padding={}{}", name_, kernel, window_.stride, padding,
                                       ceil_mode ? " ceil_mode" : ""),
            .layout = Layout::channels_last};
  }

  [[nodiscard]] LayerSettings settings() const override {
    return {name_,
            {{"kernel", options_.kernel},
             {"stride", window_.stride},
             {"padding", options_.padding},
             {"ceil_mode", options_.ceil_mode}}};
  }

 protected:
  template <class Number>
  [[nodiscard]] Number* in(std::span<Number> images, std::size_t sample) const {
    return &images[sample * in_size_];
  }
  template <class Number>
  [[nodiscard]] Number* out(std::span<Number> images, std::size_t sample) const {
    return &images[sample * out_size_];
  }

  Window window_;
  std::size_t in_size_ = 0;
  std::size_t out_size_ = 0;

 private:
  const char* name_;
  Pool2dOptions options_;
};

class MaxPool2d final : public Pooling {
 public:
  explicit MaxPool2d(Pool2dOptions options) : Pooling("max_pool2d", options) {}

  LayerSpec build(const Shape& input) override {
    LayerSpec spec = Pooling::build(input);
    pooling_ = MaxPooling(window_);
    return spec;
  }

  [[nodiscard]] Operation operation() const override { return operation::MaxPool{window_}; }

  bool absorb_relu() override {
    pooling_.absorb_relu();
    return true;
  }
  [[nodiscard]] const MaxPooling* max_pooling() const override { return &pooling_; }

  void forward(const LayerPass& pass) override {
    pooling_.forward({0, pass.samples}, pass.input.data(), pass.output.data());
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    pooling_.backward({0, pass.samples}, gradients.output.data(), gradients.input.data());
  }

 private:
  MaxPooling pooling_;
};

/// Padding counts as zeros, as it does by default in PyTorch.
class AvgPool2d final : public Pooling {
 public:
  explicit AvgPool2d(Pool2dOptions options) : Pooling("avg_pool2d", options) {
    require(!options.ceil_mode, "avg_pool2d: ceil_mode is only for max_pool2d");
  }

  [[nodiscard]] Operation operation() const override { return operation::AveragePool{window_}; }

  void forward(const LayerPass& pass) override {
    std::ranges::fill(pass.output, 0.0F);
    for (std::size_t sample = 0; sample < pass.samples; ++sample) {
      window_.for_each_pair([&](std::size_t to, std::size_t from, std::size_t) {
        add_share(in(pass.input, sample) + from, out(pass.output, sample) + to);
      });
    }
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    std::ranges::fill(gradients.input, 0.0F);
    for (std::size_t sample = 0; sample < pass.samples; ++sample) {
      window_.for_each_pair([&](std::size_t from, std::size_t to, std::size_t) {
        add_share(out(gradients.output, sample) + from, in(gradients.input, sample) + to);
      });
    }
  }

 private:
  void add_share(const float* from, float* to) const {
    const float share = 1 / static_cast<float>(window_.kernel * window_.kernel);
    for (std::size_t channel = 0; channel < window_.channels; ++channel) to[channel] += share * from[channel];
  }
};

class ChannelMeans final : public BuiltInLayer {
 public:
  LayerSpec build(const Shape& input) override {
    channels_ = input.at(0);
    pixels_ = element_count(input) / channels_;
    return {.output = {channels_}, .description = "channel_means", .layout = Layout::channels_last};
  }

  [[nodiscard]] LayerSettings settings() const override { return {"channel_means"}; }
  [[nodiscard]] Operation operation() const override { return operation::ChannelMeans{channels_}; }

  void forward(const LayerPass& pass) override {
    for (std::size_t sample = 0; sample < pass.samples; ++sample) {
      sum_columns(pixels_, channels_, &pass.input[sample * pixels_ * channels_], &pass.output[sample * channels_]);
    }
    for (float& sum : pass.output) sum /= static_cast<float>(pixels_);
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    for (std::size_t row = 0; row < pass.samples * pixels_; ++row) {
      std::ranges::transform(gradients.output.subspan(row / pixels_ * channels_, channels_),
                             &gradients.input[row * channels_],
                             [&](float gradient) { return gradient / static_cast<float>(pixels_); });
    }
  }

 private:
  std::size_t channels_ = 0;
  std::size_t pixels_ = 0;
};

}  // namespace

LayerFactory channel_means() { return factory_of<ChannelMeans>(); }
LayerFactory max_pool2d(Pool2dOptions options) { return factory_of<MaxPool2d>(options); }
LayerFactory avg_pool2d(Pool2dOptions options) { return factory_of<AvgPool2d>(options); }

}  // namespace troupe
