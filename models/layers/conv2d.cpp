#include "models/layers/common.hpp"

namespace troupe {
namespace {

class Conv2d final : public BuiltInLayer {
 public:
  explicit Conv2d(Conv2dOptions options) : options_(options) {}

  LayerSpec build(const Shape& input) override {
    const auto [out, kernel, stride, padding, bias, groups] = options_;
    require(out > 0, "conv2d: out must be above 0");
    window_ = window_over("conv2d", input, kernel, stride, padding);
    require(groups > 0 && out % groups == 0 && input[0] % groups == 0,
            "conv2d: groups must divide both out and the input's {} channels", input[0]);
    LayerSpec spec{.output = {out, window_.out_height(), window_.out_width()},
                   .tensors = {{"weight", {out, window_.channels / groups, kernel, kernel}}},
                   .description = fmt::format("conv2d stride={} padding={}", stride, padding),
                   .layout = Layout::channels_last};
    if (bias) spec.tensors.push_back({"bias", {out}});
    return spec;
  }

  [[nodiscard]] Operation operation() const override {
    require(options_.groups == 1, "a convolution with groups runs only on the CPU");
    return operation::Convolution{window_, options_.out, options_.bias};
  }

  void initialize(std::span<float> weights, Random& random) const override {
    initialize_by_fan_in(weights, window_.channels / options_.groups * window_.kernel * window_.kernel, random);
  }

  void forward(const LayerPass& pass) override {
    if (std::exchange(precision_, pass.precision) != pass.precision)
      convolution_ = grouped_convolution(fast_kernels(pass.precision), window_, options_.out, options_.groups);
    const float* bias = options_.bias ? pass.weights.last(options_.out).data() : nullptr;
    convolution_->forward(pass.samples, pass.input.data(), pass.weights.data(), bias, pass.output.data());
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    convolution_->weights_gradient(pass.samples, pass.input.data(), gradients.output.data(), gradients.weights.data());
    if (options_.bias) {
      sum_columns(gradients.output.size() / options_.out, options_.out, gradients.output.data(),
                  gradients.weights.last(options_.out).data());
    }
    if (gradients.input.empty()) return;
    convolution_->input_gradient(pass.samples, gradients.output.data(), pass.weights.data(), gradients.input.data());
  }

 private:
  Conv2dOptions options_;
  Window window_;
  std::optional<Precision> precision_;
  std::unique_ptr<Convolution> convolution_;
};

}  // namespace

LayerFactory conv2d(Conv2dOptions options) { return factory_of<Conv2d>(options); }

}  // namespace troupe
