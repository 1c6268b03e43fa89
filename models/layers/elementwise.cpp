#include "models/layers/common.hpp"

namespace troupe {
namespace {

template <class Function>
class Activation final : public BuiltInLayer {
 public:
  LayerSpec declare(const Shape& /*input*/) override { return {.description = Function::name, .layout = Layout::any}; }
  [[nodiscard]] LayerSettings settings() const override { return {Function::name}; }
  void add_to(LayerSite& site) const override { site.apply(op::Activation{Function()}); }
};

class SmoothActivation final : public BuiltInLayer {
 public:
  using Kind = formula::Unary::Kind;

  explicit SmoothActivation(Kind kind) : kind_(kind) {}

  LayerSpec declare(const Shape& /*input*/) override {
    return {.description = kind_ == Kind::gelu_tanh ? "gelu approximate" : settings().type, .layout = Layout::any};
  }
  [[nodiscard]] LayerSettings settings() const override {
    return kind_ == Kind::silu ? LayerSettings{"silu"} : LayerSettings{"gelu", {{"approximate", kind_ != Kind::gelu}}};
  }
  void add_to(LayerSite& site) const override { site.apply(op::Unary{{kind_}}); }

 private:
  Kind kind_;
};

class Dropout final : public BuiltInLayer {
 public:
  explicit Dropout(double probability) : probability_(probability) {}

  LayerSpec declare(const Shape& /*input*/) override {
    require(probability_ >= 0 && probability_ < 1, "dropout: p must be at least 0 and below 1");
    return {.description = fmt::format("dropout p={}", probability_), .layout = Layout::any};
  }
  [[nodiscard]] LayerSettings settings() const override { return {"dropout", {{"p", probability_}}}; }
  [[nodiscard]] std::optional<double> tunable() const override { return probability_; }
  void add_to(LayerSite& site) const override {
    if (site.training) site.apply(op::Dropout{probability_, site.setting, site.key, site.layout});
  }

 private:
  double probability_;
};

class Flatten final : public BuiltInLayer {
 public:
  LayerSpec declare(const Shape& /*input*/) override { return {.description = "flatten"}; }
  [[nodiscard]] LayerSettings settings() const override { return {"flatten"}; }
  void add_to(LayerSite& site) const override { site.apply(op::Reshape{{site.graph.values[site.input].size()}}); }
};

}  // namespace

LayerFactory relu() { return factory_of<Activation<formula::Relu>>(); }
LayerFactory tanh() { return factory_of<Activation<formula::Tanh>>(); }
LayerFactory sigmoid() { return factory_of<Activation<formula::Sigmoid>>(); }
LayerFactory gelu(bool approximate) {
  return factory_of<SmoothActivation>(approximate ? SmoothActivation::Kind::gelu_tanh : SmoothActivation::Kind::gelu);
}
LayerFactory silu() { return factory_of<SmoothActivation>(SmoothActivation::Kind::silu); }
LayerFactory dropout(double probability) { return factory_of<Dropout>(probability); }
LayerFactory flatten() { return factory_of<Flatten>(); }

}  // namespace troupe
