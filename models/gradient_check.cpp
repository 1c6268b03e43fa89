#include "troupe/gradient_check.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/check.hpp"
#include "core/range.hpp"
#include "core/tensors.hpp"
#include "troupe/network.hpp"

namespace troupe {
namespace {

class FiniteDifferences {
 public:
  FiniteDifferences(Model& model, const Batch& batch, std::uint64_t seed)
      : model_(model),
        spec_(model.spec()),
        batch_(batch),
        random_(seed),
        weights_(total_size(spec_.tensors)),
        gradient_(weights_.size()),
        unused_(gradient_) {
    require(spec_.tables.empty(), "check_gradient: it cannot check a model with tables");
    model.check(batch.schema());
    model.initialize(weights_, random_);
    // Zeros and ones would hide a missing factor.
    for (std::size_t i = 0; const Tensor& tensor : spec_.tensors) {
      for (const std::size_t end = i + element_count(tensor.shape); i < end; ++i)
        weights_[i] += tensor.trained ? 0.05F * random_.normal() : 0;
    }
    loss_ = loss_at(weights_, gradient_);
  }

  /// Along a random direction, as a share of the gradient's length. A long step may cross a kink, and a short one is
  /// lost in rounding, so the best of several counts.
  double error_of(Range own) {
    const std::span<const float> gradient = own.of(std::span(gradient_));
    const double length = std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
    std::vector<float> direction(own.size());
    for (float& sign : direction) sign = random_.uniform() < 0.5F ? -1 : 1;
    const double expected = std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0);
    double least = std::numeric_limits<double>::infinity();
    for (const float step : {1e-2F, 3e-3F, 1e-3F, 3e-4F, 1e-4F}) {
      const auto loss_after = [&](float signed_step) {
        std::vector<float> moved = weights_;
        for (std::size_t i = 0; i < own.size(); ++i) moved[own.begin + i] += signed_step * direction[i];
        return loss_at(moved, unused_);
      };
      const double found = (loss_after(step) - loss_after(-step)) / (2 * step);
      // A gradient that vanishes is held to what float32 can show of the loss.
      least = std::min(least,
                       std::abs(found - expected) / std::max({length, std::abs(found), 1e-3 * std::abs(loss_), 1e-30}));
    }
    return least;
  }

  [[nodiscard]] const std::vector<Tensor>& tensors() const { return spec_.tensors; }

 private:
  double loss_at(std::span<const float> weights, std::span<float> gradient) {
    std::ranges::fill(gradient, 0.0F);
    std::vector<double> statistics(spec_.statistics);
    Pass pass{.weights = weights,
              .batch = batch_,
              .training = true,
              .weight = static_cast<double>(batch_.size()),
              .statistics = statistics};
    return model_.gradient(pass, gradient);
  }

  Model& model_;
  ModelSpec spec_;
  const Batch& batch_;
  Random random_;
  std::vector<float> weights_;
  std::vector<float> gradient_;
  std::vector<float> unused_;
  double loss_ = 0;
};

/// Gives its weights as the samples, so that their gradient is that of the next layer's input.
class TrainedSamples final : public Layer {
 public:
  static constexpr std::size_t samples = 3;

  LayerSpec build(const Shape& input) override {
    return {.output = input, .tensors = {{"samples", {samples * element_count(input)}}}};
  }
  void initialize(std::span<float> weights, Random& random) const override {
    for (float& weight : weights) weight = random.normal();
  }
  void forward(const LayerPass& pass) override { std::ranges::copy(pass.weights, pass.output.begin()); }
  void backward(const LayerPass& /*pass*/, const LayerGradients& gradients) override {
    std::ranges::copy(gradients.output, gradients.weights.begin());
  }
};

}  // namespace

std::vector<std::string> check_gradient(const ModelFactory& model, const Batch& batch, GradientCheckOptions options) {
  const std::unique_ptr<Model> made = model ? model() : nullptr;
  require(made != nullptr && batch.size() > 0, "check_gradient: it needs a model and some samples");
  FiniteDifferences differences(*made, batch, options.seed);
  std::vector<std::string> faults;
  for (Range own; const Tensor& tensor : differences.tensors()) {
    own = {own.end, own.end + element_count(tensor.shape)};
    if (!tensor.trained) continue;
    // One direction may happen to miss a fault, or to have a kink at every step.
    std::array<double, 5> errors{};
    for (double& error : errors) error = differences.error_of(own);
    std::ranges::sort(errors);
    if (errors[2] > options.tolerance)
      faults.push_back(fmt::format("the gradient of \"{}\" differs from finite differences by {:.1f}%",
                                   tensor.name == "input.samples" ? "input" : tensor.name, 100 * errors[2]));
  }
  return faults;
}

std::vector<std::string> check_gradient(const LayerFactory& layer, const Shape& input, GradientCheckOptions options) {
  Shape output;
  const ModelFactory model = network([&](Network& graph) {
    const Network::Value samples =
        graph.add("input", [] { return std::make_unique<TrainedSamples>(); }, graph.input("input", input));
    const Network::Value result = graph.add("layer", layer, samples);
    output = result.shape;
    graph.output(result, {mse()});
  });
  model();
  Batch batch({{"input", ColumnType::dense, input}, {"target", ColumnType::dense, output}}, TrainedSamples::samples);
  Random random = Random(options.seed).fork(1);
  for (float& target : batch.dense("target")) target = random.normal();
  return check_gradient(model, batch, options);
}

}  // namespace troupe
