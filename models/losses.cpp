#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/targets.hpp"
#include "troupe/loss.hpp"

namespace troupe {
namespace {

void require_targets(std::string_view loss, std::size_t count, const Shape& output, const Schema& schema) {
  const auto target = std::ranges::find(schema, "target", &Column::name);
  require(target != schema.end() && target->type != ColumnType::keys && element_count(target->shape) == count,
          "{}: outputs of shape {} need a column \"target\" with {} for each sample, but the data has {}", loss,
          to_text(output), counted(count, "number"), to_text(schema));
}

class CrossEntropy final : public Loss {
 public:
  [[nodiscard]] std::string name() const override { return "cross_entropy"; }
  [[nodiscard]] Metrics metrics() const override { return {accuracy()}; }

  void check(const Shape& output, const Schema& schema) const override {
    require(output.size() == 1 && output[0] > 1,
            "cross_entropy: it needs one output for each of two or more classes, but the model gives {}{}",
            to_text(output), output.size() > 1 ? "; is a flatten layer missing?" : "");
    require_targets(name(), 1, output, schema);
  }

  void compute(std::span<const float> outputs, const Batch& batch, std::span<float> losses,
               std::span<float> gradient) const override {
    const Targets targets(batch);
    const std::size_t classes = outputs.size() / batch.size();
    for (std::size_t sample = 0; sample < batch.size(); ++sample) {
      const double target = targets[sample];
      require(target >= 0 && target < static_cast<double>(classes) && target == std::floor(target),
              "cross_entropy: the label {} is not a class from 0 to {}", target, classes - 1);
      const auto right = static_cast<std::size_t>(target);
      const std::span<const float> logits = outputs.subspan(sample * classes, classes);
      const std::span<float> slopes = gradient.subspan(sample * classes, classes);
      const float highest = std::ranges::max(logits);
      float total = 0;
      for (std::size_t i = 0; i < classes; ++i) {
        slopes[i] = std::exp(logits[i] - highest);
        total += slopes[i];
      }
      for (float& slope : slopes) slope /= total;
      slopes[right] -= 1;
      losses[sample] = std::log(total) + (highest - logits[right]);
    }
  }
};

/// The mean of a loss that pairs each output with one target.
class PairedLoss : public Loss {
 public:
  void check(const Shape& output, const Schema& schema) const final {
    require_targets(name(), element_count(output), output, schema);
  }

  void compute(std::span<const float> outputs, const Batch& batch, std::span<float> losses,
               std::span<float> gradient) const final {
    const Targets targets(batch);
    const std::size_t width = outputs.size() / batch.size();
    for (std::size_t sample = 0; sample < batch.size(); ++sample) {
      double sum = 0;
      for (std::size_t i = sample * width; i < (sample + 1) * width; ++i) {
        const auto [loss, slope] = of_pair(outputs[i], targets[i]);
        sum += loss;
        gradient[i] = static_cast<float>(slope / static_cast<double>(width));
      }
      losses[sample] = static_cast<float>(sum / static_cast<double>(width));
    }
  }

 private:
  /// The loss and its derivative.
  [[nodiscard]] virtual std::pair<double, double> of_pair(double output, double target) const = 0;
};

class Logistic final : public PairedLoss {
 public:
  [[nodiscard]] std::string name() const override { return "logistic"; }
  [[nodiscard]] Metrics metrics() const override { return {accuracy(), auc()}; }

 private:
  [[nodiscard]] std::pair<double, double> of_pair(double output, double target) const override {
    if (target < 0 || target > 1) reject("logistic: the label {} is not from 0 to 1", target);
    return {std::max(output, 0.0) - (output * target) + std::log1p(std::exp(-std::abs(output))),
            (1 / (1 + std::exp(-output))) - target};
  }
};

class MeanSquaredError final : public PairedLoss {
 public:
  [[nodiscard]] std::string name() const override { return "mse"; }

 private:
  [[nodiscard]] std::pair<double, double> of_pair(double output, double target) const override {
    return {(output - target) * (output - target), 2 * (output - target)};
  }
};

}  // namespace

std::shared_ptr<const Loss> cross_entropy() { return std::make_shared<CrossEntropy>(); }
std::shared_ptr<const Loss> logistic() { return std::make_shared<Logistic>(); }
std::shared_ptr<const Loss> mse() { return std::make_shared<MeanSquaredError>(); }

}  // namespace troupe
