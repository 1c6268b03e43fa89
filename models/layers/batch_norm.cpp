#include <algorithm>

#include "models/layers/common.hpp"

namespace troupe {
namespace {

using formula::Normalization;

class BatchNorm final : public BuiltInLayer {
 public:
  explicit BatchNorm(BatchNormOptions options) : options_(options) {}

  LayerSpec declare(const Shape& input) override {
    require(options_.eps > 0, "batch_norm: eps must be above 0");
    require(options_.momentum >= 0 && options_.momentum <= 1, "batch_norm: momentum must be from 0 to 1");
    channels_ = input.empty() ? 1 : input[0];
    const Shape each = {channels_};
    return {.tensors = {{"weight", each},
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

  void add_to(LayerSite& site) const override {
    site.apply(
        op::BatchNorm{options_, site.training, site.statistics},
        {site.parameter({channels_}), site.parameter({channels_}), site.parameter({(2 * channels_) + 1}, false)});
  }

  void initialize(std::span<float> weights, Random& /*random*/) const override {
    std::ranges::fill(part(weights, gain), 1.0F);
    std::ranges::fill(part(weights, running_variance), 1.0F);
  }

  void update_state(std::span<float> weights, std::span<const double> statistics) const override {
    update_running_statistics(weights.subspan(running_mean * channels_), statistics, options_.momentum);
  }

 private:
  static constexpr std::size_t gain = 0;
  static constexpr std::size_t running_mean = 2;
  static constexpr std::size_t running_variance = 3;

  [[nodiscard]] std::span<float> part(std::span<float> weights, std::size_t tensor) const {
    return weights.subspan(tensor * channels_, channels_);
  }

  BatchNormOptions options_;
  std::size_t channels_ = 0;
};

}  // namespace

void update_running_statistics(std::span<float> running, std::span<const double> sums, double momentum) {
  const double count = sums.back();
  // One value says nothing about the variance.
  if (count < 2) return;
  const std::size_t channels = sums.size() / 2;
  for (std::size_t channel = 0; channel < channels; ++channel) {
    Normalization::of_sums(sums[channel], sums[channels + channel], count)
        .blend_into(running[channel], running[channels + channel], count, momentum);
  }
  running.back() += 1;
}

LayerFactory batch_norm(BatchNormOptions options) { return factory_of<BatchNorm>(options); }

}  // namespace troupe
