#include <algorithm>

#include "core/vector_math.hpp"
#include "models/layers/common.hpp"

namespace troupe {
namespace {

struct Relu {
  static constexpr const char* name = "relu";
  // In this form NaN passes through, so that the run notices it.
  static float value(float input) { return input < 0 ? 0 : input; }
  static float chain(float output, float gradient) { return output <= 0 ? 0 : gradient; }
};

struct Tanh {
  static constexpr const char* name = "tanh";
  static float value(float input) { return std::tanh(input); }
  static float chain(float output, float gradient) { return gradient * (1 - (output * output)); }
};

struct Sigmoid {
  static constexpr const char* name = "sigmoid";
  static float value(float input) { return 1 / (1 + std::exp(-input)); }
  static float chain(float output, float gradient) { return gradient * output * (1 - output); }
};

template <class Function>
TROUPE_VECTORIZED void map_values(std::span<const float> input, float* output) {
  for (std::size_t i = 0; i < input.size(); ++i) output[i] = Function::value(input[i]);
}

template <class Function>
TROUPE_VECTORIZED void map_gradients(const float* output, const float* gradient, std::span<float> input_gradient) {
  for (std::size_t i = 0; i < input_gradient.size(); ++i) input_gradient[i] = Function::chain(output[i], gradient[i]);
}

template <class Function>
class Activation final : public Layer {
 public:
  LayerSpec build(const Shape& input) override {
    return {.output = input, .description = Function::name, .layout = Layout::any};
  }
  void forward(const LayerPass& pass) override { map_values<Function>(pass.input, pass.output.data()); }
  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    map_gradients<Function>(pass.output.data(), gradients.output.data(), gradients.input);
  }
};

class Dropout final : public Layer {
 public:
  explicit Dropout(double probability) : probability_(probability) {}

  LayerSpec build(const Shape& input) override {
    require(probability_ >= 0 && probability_ < 1, "dropout: p must be at least 0 and below 1");
    return {.output = input, .description = fmt::format("dropout p={}", probability_), .layout = Layout::any};
  }
  void forward(const LayerPass& pass) override { mask(pass, pass.input, pass.output); }
  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    mask(pass, gradients.output, gradients.input);
  }

 private:
  // Both directions draw the same numbers, so the mask is never stored.
  void mask(const LayerPass& pass, std::span<const float> from, std::span<float> to) const {
    if (!pass.training) {
      std::ranges::copy(from, to.begin());
      return;
    }
    Random random = pass.random;
    const auto threshold = static_cast<float>(probability_);
    const auto scale = static_cast<float>(1 / (1 - probability_));
    for (std::size_t i = 0; i < to.size(); ++i) to[i] = from[i] * (random.uniform() < threshold ? 0 : scale);
  }

  double probability_;
};

class Flatten final : public Layer {
 public:
  LayerSpec build(const Shape& input) override { return {.output = {element_count(input)}, .description = "flatten"}; }
  void forward(const LayerPass& pass) override { std::ranges::copy(pass.input, pass.output.begin()); }
  void backward(const LayerPass& /*pass*/, const LayerGradients& gradients) override {
    std::ranges::copy(gradients.output, gradients.input.begin());
  }
};

}  // namespace

LayerFactory relu() { return factory_of<Activation<Relu>>(); }
LayerFactory tanh() { return factory_of<Activation<Tanh>>(); }
LayerFactory sigmoid() { return factory_of<Activation<Sigmoid>>(); }
LayerFactory dropout(double probability) { return factory_of<Dropout>(probability); }
LayerFactory flatten() { return factory_of<Flatten>(); }

}  // namespace troupe
