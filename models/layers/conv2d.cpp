#include <algorithm>
#include <bit>

#include "core/aligned.hpp"
#include "core/vector_math.hpp"
#include "models/cpu/max_pooling.hpp"
#include "models/cpu/pooled_stem.hpp"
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

  [[nodiscard]] LayerSettings settings() const override {
    return {"conv2d",
            {{"out", options_.out},
             {"kernel", options_.kernel},
             {"stride", options_.stride},
             {"padding", options_.padding},
             {"bias", options_.bias},
             {"groups", options_.groups}}};
  }
  [[nodiscard]] Operation operation() const override {
    return operation::Convolution{window_, options_.out, options_.bias, options_.groups};
  }

  void initialize(std::span<float> weights, Random& random) const override {
    initialize_by_fan_in(weights, fan_in(), random);
  }

  // A few samples at a time, the output before pooling never leaves the cache. But each chunk rearranges the weights.
  bool absorb(const MaxPooling& pooling) override {
    constexpr std::size_t cached_floats = 1U << 17U;
    if (pooling.in_size() > cached_floats || options_.out * fan_in() > cached_floats / 4) return false;
    pooling_ = pooling;
    chunk_ = std::min<std::size_t>(std::bit_floor(cached_floats / pooling.in_size()), 64);
    unpooled_.resize(chunk_ * pooling.in_size());
    if (options_.groups == 1) stem_ = pooled_stem(window_, options_.out, *pooling_);
    return true;
  }

  void forward(const LayerPass& pass) override {
    if (std::exchange(precision_, pass.precision) != pass.precision)
      convolution_ = grouped_convolution(fast_kernels(pass.precision), window_, options_.out, options_.groups);
    if (stem_)
      return stem_->forward(pass.samples, pass.input.data(), pass.weights.data(), bias_in(pass), pass.output.data());
    if (!pooling_) return convolve(pass, {0, pass.samples}, pass.output.data());
    for (std::size_t first = 0; first < pass.samples; first += chunk_) {
      const Range samples{first, std::min(first + chunk_, pass.samples)};
      convolve(pass, samples, unpooled_.data());
      pooling_->forward(samples, unpooled_.data(), &pass.output[first * pooling_->out_size()]);
    }
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    const std::span<float> of_filters = gradients.weights.first(options_.out * fan_in());
    float* of_bias = gradients.weights.data() + of_filters.size();
    if (!pooling_) {
      if (options_.bias)
        sum_columns(gradients.output.size() / options_.out, options_.out, gradients.output.data(), of_bias);
      return differentiate(pass, {0, pass.samples}, gradients);
    }
    if (options_.bias) pooling_->sum_input_gradient(pass.samples, gradients.output.data(), of_bias);
    if (stem_ && gradients.input.empty())
      return stem_->weights_gradient(pass.samples, pass.input.data(), gradients.output.data(), of_filters.data());
    chunk_gradient_.resize(of_filters.size());
    std::ranges::fill(of_filters, 0.0F);
    for (std::size_t first = 0; first < pass.samples; first += chunk_) {
      const Range samples{first, std::min(first + chunk_, pass.samples)};
      pooling_->backward(samples, &gradients.output[first * pooling_->out_size()], unpooled_.data());
      differentiate(pass, samples,
                    {.output = std::span(unpooled_).first(samples.size() * pooling_->in_size()),
                     .input = gradients.input,
                     .weights = chunk_gradient_});
      add(of_filters.data(), chunk_gradient_.data(), of_filters);
    }
  }

 private:
  [[nodiscard]] std::size_t fan_in() const {
    return window_.channels / options_.groups * window_.kernel * window_.kernel;
  }
  [[nodiscard]] std::size_t offset_of(Range samples) const {
    return samples.begin * window_.height * window_.width * window_.channels;
  }

  [[nodiscard]] const float* bias_in(const LayerPass& pass) const {
    return options_.bias ? pass.weights.last(options_.out).data() : nullptr;
  }

  void convolve(const LayerPass& pass, Range samples, float* output) {
    convolution_->forward(samples.size(), pass.input.data() + offset_of(samples), pass.weights.data(), bias_in(pass),
                          output);
  }

  /// The output's gradient is of those samples alone, and the input's of all.
  void differentiate(const LayerPass& pass, Range samples, const LayerGradients& gradients) {
    convolution_->weights_gradient(samples.size(), pass.input.data() + offset_of(samples), gradients.output.data(),
                                   gradients.weights.data());
    if (gradients.input.empty()) return;
    convolution_->input_gradient(samples.size(), gradients.output.data(), pass.weights.data(),
                                 gradients.input.data() + offset_of(samples));
  }

  Conv2dOptions options_;
  Window window_;
  std::optional<Precision> precision_;
  std::unique_ptr<Convolution> convolution_;
  std::optional<MaxPooling> pooling_;
  std::unique_ptr<PooledStem> stem_;
  std::size_t chunk_ = 0;
  AlignedFloats unpooled_;
  std::vector<float> chunk_gradient_;
};

}  // namespace

LayerFactory conv2d(Conv2dOptions options) { return factory_of<Conv2d>(options); }

}  // namespace troupe
