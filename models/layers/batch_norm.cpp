#include <algorithm>

#include "core/vector_math.hpp"
#include "models/layers/common.hpp"

namespace troupe {
namespace {

using formula::Normalization;

// Values are rows of one number for each channel.

TROUPE_VECTORIZED void add_sums_and_products(std::span<const float> values, const float* others, std::span<double> sums,
                                             double* products) {
  for (std::size_t row = 0; row < values.size(); row += sums.size()) {
    for (std::size_t channel = 0; channel < sums.size(); ++channel) {
      const double value = values[row + channel];
      sums[channel] += value;
      products[channel] += value * others[row + channel];
    }
  }
}

TROUPE_VECTORIZED void normalize(std::span<const float> values, std::span<const float> mean, const float* scale,
                                 const float* shift, float* output) {
  for (std::size_t row = 0; row < values.size(); row += mean.size()) {
    for (std::size_t channel = 0; channel < mean.size(); ++channel) {
      output[row + channel] = formula::normalized(values[row + channel], mean[channel], scale[channel], shift[channel]);
    }
  }
}

TROUPE_VECTORIZED void add_scaled(std::span<const float> values, std::span<const float> scale, float* output) {
  for (std::size_t row = 0; row < values.size(); row += scale.size()) {
    for (std::size_t channel = 0; channel < scale.size(); ++channel) {
      output[row + channel] += values[row + channel] * scale[channel];
    }
  }
}

class BatchNorm final : public BuiltInLayer {
 public:
  explicit BatchNorm(BatchNormOptions options) : options_(options) {}

  LayerSpec build(const Shape& input) override {
    require(options_.eps > 0, "batch_norm: eps must be above 0");
    require(options_.momentum >= 0 && options_.momentum <= 1, "batch_norm: momentum must be from 0 to 1");
    channels_ = input.empty() ? 1 : input[0];
    const Shape each = {channels_};
    return {.output = input,
            .tensors = {{"weight", each},
                        {"bias", each},
                        {"running_mean", each, false},
                        {"running_var", each, false},
                        {"num_batches_tracked", {}, false}},
            .description = fmt::format("batch_norm momentum={} eps={}", options_.momentum, options_.eps),
            .layout = Layout::channels_last,
            .statistics = (2 * channels_) + 1};
  }

  [[nodiscard]] LayerSettings settings() const override {
    return {"batch_norm", {{"momentum", options_.momentum}, {"eps", options_.eps}}};
  }
  [[nodiscard]] Operation operation() const override { return operation::BatchNorm{channels_, options_}; }

  void initialize(std::span<float> weights, Random& /*random*/) const override {
    std::ranges::fill(part(weights, gain), 1.0F);
    std::ranges::fill(part(weights, running_variance), 1.0F);
  }

  void forward(const LayerPass& pass) override {
    mean_.resize(channels_);
    inverse_deviation_.resize(channels_);
    scale_.resize(channels_);
    if (pass.training) {
      pass.statistics.back() = static_cast<double>(pass.input.size()) / static_cast<double>(channels_);
      add_sums_and_products(pass.input, pass.input.data(), pass.statistics.first(channels_),
                            &pass.statistics[channels_]);
    }
    for (std::size_t channel = 0; channel < channels_; ++channel) {
      const Normalization norm = pass.training ? moments(pass.statistics, channel)
                                               : Normalization{part(pass.weights, running_mean)[channel],
                                                               part(pass.weights, running_variance)[channel]};
      mean_[channel] = static_cast<float>(norm.mean);
      inverse_deviation_[channel] = norm.inverse_deviation(options_.eps);
      scale_[channel] = static_cast<float>(part(pass.weights, gain)[channel] * inverse_deviation_[channel]);
    }
    normalize(pass.input, mean_, scale_.data(), part(pass.weights, bias).data(), pass.output.data());
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    std::vector<double> sums(channels_);
    std::vector<double> products(channels_);
    add_sums_and_products(gradients.output, pass.input.data(), sums, products.data());
    std::ranges::fill(gradients.weights, 0.0F);

    std::vector<float> slope(channels_);
    std::vector<float> offset(channels_);
    for (std::size_t channel = 0; channel < channels_; ++channel) {
      const auto of_channel = formula::NormalizationGradient::of(sums[channel], products[channel], mean_[channel],
                                                                 inverse_deviation_[channel], scale_[channel],
                                                                 pass.training ? 1 / pass.statistics.back() : 0);
      part(gradients.weights, gain)[channel] = of_channel.by_gain;
      part(gradients.weights, bias)[channel] = static_cast<float>(sums[channel]);
      slope[channel] = of_channel.slope;
      offset[channel] = of_channel.offset;
    }
    if (gradients.input.empty()) return;
    normalize(pass.input, mean_, slope.data(), offset.data(), gradients.input.data());
    add_scaled(gradients.output, scale_, gradients.input.data());
  }

  void update_state(std::span<float> weights, std::span<const double> statistics) const override {
    const double count = statistics.back();
    // One value says nothing about the variance.
    if (count < 2) return;
    for (std::size_t channel = 0; channel < channels_; ++channel) {
      moments(statistics, channel)
          .blend_into(part(weights, running_mean)[channel], part(weights, running_variance)[channel], count,
                      options_.momentum);
    }
    weights.back() += 1;
  }

 private:
  static constexpr std::size_t gain = 0;
  static constexpr std::size_t bias = 1;
  static constexpr std::size_t running_mean = 2;
  static constexpr std::size_t running_variance = 3;

  template <class Float>
  [[nodiscard]] std::span<Float> part(std::span<Float> weights, std::size_t tensor) const {
    return weights.subspan(tensor * channels_, channels_);
  }

  /// The statistics are each channel's sum, each channel's sum of squares, and the count.
  [[nodiscard]] Normalization moments(std::span<const double> statistics, std::size_t channel) const {
    return Normalization::of_sums(statistics[channel], statistics[channels_ + channel], statistics.back());
  }

  BatchNormOptions options_;
  std::size_t channels_ = 0;
  std::vector<float> mean_;
  std::vector<double> inverse_deviation_;
  std::vector<float> scale_;
};

}  // namespace

LayerFactory batch_norm(BatchNormOptions options) { return factory_of<BatchNorm>(options); }

}  // namespace troupe
