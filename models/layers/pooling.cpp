#include <algorithm>
#include <limits>

#include "core/vector_math.hpp"
#include "models/layers/common.hpp"

namespace troupe {
namespace {

/// Calls `visit(out, in, tap)` with the offsets of an output pixel and of each input pixel under it, in one image.
template <class Visit>
[[gnu::always_inline]] inline void for_each_pair(const Window& window, Visit visit) {
  const std::size_t height = window.out_height();
  const std::size_t width = window.out_width();
  for (std::size_t y = 0, out = 0; y < height; ++y) {
    for (std::size_t x = 0; x < width; ++x, out += window.channels) {
      window.for_each_tap(y, x, [&](std::size_t tap, std::size_t pixel) __attribute__((always_inline)) {
        visit(out, pixel * window.channels, static_cast<std::int32_t>(tap));
      });
    }
  }
}

TROUPE_VECTORIZED void take_maxima(Window window, const float* __restrict input, float* __restrict output,
                                   std::int32_t* __restrict winners) {
  for_each_pair(window, [&](std::size_t out, std::size_t in, std::int32_t tap) __attribute__((always_inline)) {
    for (std::size_t channel = 0; channel < window.channels; ++channel) {
      const float value = input[in + channel];
      const float best = output[out + channel];
      const std::int32_t winner = winners[out + channel];
      const bool wins = formula::beats(value, best);
      output[out + channel] = wins ? value : best;
      winners[out + channel] = wins ? tap : winner;
    }
  });
}

TROUPE_VECTORIZED void route_to_winners(Window window, const float* __restrict output_gradient,
                                        const std::int32_t* __restrict winners, float* __restrict input_gradient) {
  for_each_pair(window, [&](std::size_t out, std::size_t in, std::int32_t tap) __attribute__((always_inline)) {
    for (std::size_t channel = 0; channel < window.channels; ++channel) {
      const float gradient = output_gradient[out + channel];
      input_gradient[in + channel] += winners[out + channel] == tap ? gradient : 0.0F;
    }
  });
}

class Pooling : public BuiltInLayer {
 public:
  Pooling(const char* name, Pool2dOptions options) : name_(name), options_(options) {}

  LayerSpec build(const Shape& input) final {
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

  [[nodiscard]] Operation operation() const override {
    require(!window_.ceil_mode, "ceil_mode runs only on the CPU");
    return operation::MaxPool{window_};
  }

  bool absorb_relu() override {
    floor_ = 0;
    return true;
  }

  void forward(const LayerPass& pass) override {
    winners_.resize(pass.output.size());
    for (std::size_t sample = 0; sample < pass.samples; ++sample) {
      std::fill_n(out(pass.output, sample), out_size_, floor_);
      std::fill_n(out(std::span(winners_), sample), out_size_, -1);
      take_maxima(window_, in(pass.input, sample), out(pass.output, sample), out(std::span(winners_), sample));
    }
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    for (std::size_t sample = 0; sample < pass.samples; ++sample) {
      std::fill_n(in(gradients.input, sample), in_size_, 0.0F);
      route_to_winners(window_, out(gradients.output, sample), out(std::span(winners_), sample),
                       in(gradients.input, sample));
    }
  }

 private:
  /// What an input must beat to be the output, and to get a gradient.
  float floor_ = -std::numeric_limits<float>::infinity();
  std::vector<std::int32_t> winners_;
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
      for_each_pair(window_, [&](std::size_t to, std::size_t from, std::int32_t) {
        add_share(in(pass.input, sample) + from, out(pass.output, sample) + to);
      });
    }
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    std::ranges::fill(gradients.input, 0.0F);
    for (std::size_t sample = 0; sample < pass.samples; ++sample) {
      for_each_pair(window_, [&](std::size_t from, std::size_t to, std::int32_t) {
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
