#include <algorithm>

#include "core/vector_math.hpp"
#include "models/layers/common.hpp"

namespace troupe {
namespace {

template <class Function>
class Activation final : public BuiltInLayer {
 public:
  LayerSpec build(const Shape& input) override {
    return {.output = input, .description = Function::name, .layout = Layout::any};
  }
  [[nodiscard]] LayerSettings settings() const override { return {Function::name}; }
  [[nodiscard]] Operation operation() const override { return formula::Activation(Function()); }
  [[nodiscard]] bool is_relu() const override { return std::is_same_v<Function, formula::Relu>; }
  void forward(const LayerPass& pass) override { map_values(pass.input, pass.output.data()); }
  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    map_gradients(pass.output.data(), gradients.output.data(), gradients.input);
  }

 private:
  TROUPE_VECTORIZED static void map_values(std::span<const float> input, float* output) {
    for (std::size_t i = 0; i < input.size(); ++i) output[i] = Function::value(input[i]);
  }

  TROUPE_VECTORIZED static void map_gradients(const float* output, const float* gradient,
                                              std::span<float> input_gradient) {
    for (std::size_t i = 0; i < input_gradient.size(); ++i) input_gradient[i] = Function::chain(output[i], gradient[i]);
  }
};

class Dropout final : public BuiltInLayer {
 public:
  explicit Dropout(double probability) : probability_(probability) {}

  LayerSpec build(const Shape& input) override {
    require(probability_ >= 0 && probability_ < 1, "dropout: p must be at least 0 and below 1");
    return {.output = input, .description = fmt::format("dropout p={}", probability_), .layout = Layout::any};
  }
  [[nodiscard]] LayerSettings settings() const override { return {"dropout", {{"p", probability_}}}; }
  [[nodiscard]] Operation operation() const override { return dropout(); }
  [[nodiscard]] double* tunable() override { return &probability_; }
  void forward(const LayerPass& pass) override { mask(pass, pass.input, pass.output); }
  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    mask(pass, gradients.output, gradients.input);
  }

 private:
  [[nodiscard]] formula::Dropout dropout() const {
    return {static_cast<float>(probability_), static_cast<float>(1 / (1 - probability_))};
  }

  void mask(const LayerPass& pass, std::span<const float> from, std::span<float> to) const {
    if (!pass.training) {
      std::ranges::copy(from, to.begin());
      return;
    }
    const formula::Dropout drop = dropout();
    for (std::size_t i = 0; i < to.size(); ++i) to[i] = from[i] * drop.factor(pass.random, i);
  }

  double probability_;
};

class Flatten final : public BuiltInLayer {
 public:
  LayerSpec build(const Shape& input) override { return {.output = {element_count(input)}, .description = "flatten"}; }
  [[nodiscard]] LayerSettings settings() const override { return {"flatten"}; }
  [[nodiscard]] Operation operation() const override { return operation::Reshape{}; }
  void forward(const LayerPass& pass) override { std::ranges::copy(pass.input, pass.output.begin()); }
  void backward(const LayerPass& /*pass*/, const LayerGradients& gradients) override {
    std::ranges::copy(gradients.output, gradients.input.begin());
  }
};

}  // namespace

LayerFactory relu() { return factory_of<Activation<formula::Relu>>(); }
LayerFactory tanh() { return factory_of<Activation<formula::Tanh>>(); }
LayerFactory sigmoid() { return factory_of<Activation<formula::Sigmoid>>(); }
LayerFactory dropout(double probability) { return factory_of<Dropout>(probability); }
LayerFactory flatten() { return factory_of<Flatten>(); }

}  // namespace troupe
