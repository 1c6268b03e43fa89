#include "models/layers/common.hpp"

namespace troupe {
namespace {

class Linear final : public BuiltInLayer {
 public:
  Linear(std::size_t out, bool bias) : out_(out), bias_(bias) {}

  LayerSpec build(const Shape& input) override {
    require(out_ > 0, "linear: out must be above 0");
    // A sample of one number is a vector of one. Otherwise it maps the last dimension, as in PyTorch.
    Shape output = input.empty() ? Shape{1} : input;
    in_ = std::exchange(output.back(), out_);
    rows_per_sample_ = element_count(input) / in_;
    LayerSpec spec{.output = output, .tensors = {{"weight", {out_, in_}}}, .description = "linear"};
    if (bias_) spec.tensors.push_back({"bias", {out_}});
    return spec;
  }

  [[nodiscard]] LayerSettings settings() const override { return {"linear", {{"out", out_}, {"bias", bias_}}}; }
  [[nodiscard]] Operation operation() const override { return operation::Linear{rows_per_sample_, in_, out_, bias_}; }

  void initialize(std::span<float> weights, Random& random) const override {
    initialize_by_fan_in(weights, in_, random);
  }

  void forward(const LayerPass& pass) override {
    const std::size_t rows = pass.samples * rows_per_sample_;
    fast_kernels(pass.precision)
        .multiply({rows, out_, in_, {pass.input.data()}, {pass.weights.data(), true}, pass.output.data()});
    if (bias_) add_to_rows(rows, out_, pass.weights.last(out_).data(), pass.output.data());
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    const std::size_t rows = pass.samples * rows_per_sample_;
    fast_kernels(pass.precision)
        .multiply({out_, in_, rows, {gradients.output.data(), true}, {pass.input.data()}, gradients.weights.data()});
    if (bias_) sum_columns(rows, out_, gradients.output.data(), gradients.weights.last(out_).data());
    if (gradients.input.empty()) return;
    fast_kernels(pass.precision)
        .multiply({rows, in_, out_, {gradients.output.data()}, {pass.weights.data()}, gradients.input.data()});
  }

 private:
  std::size_t out_;
  bool bias_;
  std::size_t in_ = 0;
  std::size_t rows_per_sample_ = 1;
};

}  // namespace

LayerFactory linear(std::size_t out, bool bias) { return factory_of<Linear>(out, bias); }

}  // namespace troupe
