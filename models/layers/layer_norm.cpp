#include <algorithm>

#include "models/layers/common.hpp"

namespace troupe {
namespace {

class LayerNorm final : public BuiltInLayer {
 public:
  LayerNorm(LayerNormOptions options, bool centers) : options_(options), centers_(centers) {}

  LayerSpec declare(const Shape& input) override {
    const char* type = settings().type;
    require(options_.eps > 0, "{}: eps must be above 0", type);
    require(!input.empty(), "{}: it needs samples of more than one number", type);
    width_ = input.back();
    LayerSpec spec{.tensors = {{"weight", {width_}}}, .description = fmt::format("{} eps={}", type, options_.eps)};
    if (options_.bias) spec.tensors.push_back({"bias", {width_}});
    return spec;
  }

  [[nodiscard]] LayerSettings settings() const override {
    if (!centers_) return {"rms_norm", {{"eps", options_.eps}}};
    return {"layer_norm", {{"eps", options_.eps}, {"bias", options_.bias}}};
  }

  void add_to(LayerSite& site) const override {
    std::vector parameters = {site.parameter({width_})};
    if (options_.bias) parameters.push_back(site.parameter({width_}));
    site.apply(op::LayerNorm{static_cast<float>(options_.eps), centers_}, parameters);
  }

  void initialize(std::span<float> weights, Random& /*random*/) const override {
    std::ranges::fill(weights.first(width_), 1.0F);
  }

 private:
  LayerNormOptions options_;
  bool centers_;
  std::size_t width_ = 0;
};

}  // namespace

LayerFactory layer_norm(LayerNormOptions options) { return factory_of<LayerNorm>(options, true); }
LayerFactory rms_norm(double eps) { return factory_of<LayerNorm>(LayerNormOptions{eps, false}, false); }

}  // namespace troupe
