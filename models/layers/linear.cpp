#include "models/layers/common.hpp"

namespace troupe {
namespace {

class Linear final : public BuiltInLayer {
 public:
  Linear(std::size_t out, bool bias) : out_(out), bias_(bias) {}

  LayerSpec declare(const Shape& input) override {
    require(out_ > 0, "linear: out must be above 0");
    // A sample of one number is a vector of one. Otherwise it maps the last dimension, as in PyTorch.
    is_one_number_ = input.empty();
    in_ = is_one_number_ ? 1 : input.back();
    LayerSpec spec{.tensors = {{"weight", {out_, in_}}}, .description = "linear"};
    if (bias_) spec.tensors.push_back({"bias", {out_}});
    return spec;
  }

  [[nodiscard]] LayerSettings settings() const override { return {"linear", {{"out", out_}, {"bias", bias_}}}; }

  void add_to(LayerSite& site) const override {
    if (is_one_number_) site.apply(op::Reshape{{1}});
    std::vector parameters = {site.parameter({out_, in_})};
    if (bias_) parameters.push_back(site.parameter({out_}));
    site.apply(op::Product{}, parameters);
  }

  void initialize(std::span<float> weights, Random& random) const override {
    initialize_by_fan_in(weights, in_, random);
  }

 private:
  std::size_t out_;
  bool bias_;
  std::size_t in_ = 0;
  bool is_one_number_ = false;
};

}  // namespace

LayerFactory linear(std::size_t out, bool bias) { return factory_of<Linear>(out, bias); }

}  // namespace troupe
