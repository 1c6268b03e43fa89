#include "models/layers/common.hpp"

namespace troupe {
namespace {

class Conv2d final : public BuiltInLayer {
 public:
  explicit Conv2d(Conv2dOptions options) : options_(options) {}

  LayerSpec declare(const Shape& input) override {
    const auto [out, kernel, stride, padding, bias, groups] = options_;
    require(out > 0, "conv2d: out must be above 0");
    filters_ = {window_over("conv2d", input, kernel, stride, padding), out, groups};
    require(groups > 0 && out % groups == 0 && input[0] % groups == 0,
            "conv2d: groups must divide both out and the input's {} channels", input[0]);
    LayerSpec spec{.tensors = {{"weight", filters_.shape()}},
                   .description = fmt::format("conv2d stride={} padding={}", stride, padding),
                   .layout = Layout::channels_last};
    if (bias) spec.tensors.push_back({"bias", {out}});
    return spec;
  }

  [[nodiscard]] LayerSettings settings() const override {
    return {"conv2d",
            {{"out", options_.out},
             {"kernel", options_.kernel},
             {"stride", options_.stride},
             {"padding", options_.padding},
             {"bias", options_.bias},
             {"groups", options_.groups}}};
  }

  void add_to(LayerSite& site) const override {
    std::vector parameters = {site.parameter(filters_.shape())};
    if (options_.bias) parameters.push_back(site.parameter({options_.out}));
    site.apply(op::Convolution{filters_}, parameters);
  }

  void initialize(std::span<float> weights, Random& random) const override {
    initialize_by_fan_in(weights, filters_.channels() * filters_.window.taps(), random);
  }

 private:
  Conv2dOptions options_;
  op::Filters filters_;
};

}  // namespace

LayerFactory conv2d(Conv2dOptions options) { return factory_of<Conv2d>(options); }

}  // namespace troupe
