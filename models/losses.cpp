#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/layers/built_in.hpp"
#include "models/targets.hpp"

namespace troupe {
namespace {

void require_targets(std::string_view loss, std::size_t count, const Shape& output, const Schema& schema) {
  const auto target = std::ranges::find(schema, "target", &Column::name);
  require(target != schema.end() && target->type != ColumnType::keys && element_count(target->shape) == count,
          "{}: outputs of shape {} need a column \"target\" with {} for each sample, but the data has {}", loss,
          to_text(output), counted(count, "number"), to_text(schema));
}

std::size_t classes_in(const Schema& schema) { return std::ranges::find(schema, "target", &Column::name)->classes; }

class CrossEntropy final : public BuiltInLoss {
 public:
  [[nodiscard]] std::string name() const override { return "cross_entropy"; }
  [[nodiscard]] Metrics metrics() const override { return {accuracy()}; }

  void check(const Shape& output, const Schema& schema) const override {
    require(output.size() == 1 && output[0] > 1,
            "cross_entropy: it needs one output for each of two or more classes, but the model gives {}{}",
            to_text(output), output.size() > 1 ? "; is a flatten layer missing?" : "");
    require_targets(name(), 1, output, schema);
    require(classes_in(schema) <= output[0], "cross_entropy: the data has {} classes, but the model has {} outputs",
            classes_in(schema), output[0]);
  }

  [[nodiscard]] formula::Loss formula() const override { return formula::CrossEntropy(); }

  void check_targets(const Batch& batch, std::string_view column, std::size_t classes) const override {
    const Targets targets(batch, column);
    for (std::size_t sample = 0; sample < batch.size(); ++sample) {
      const double target = targets[sample];
      require(target >= 0 && target < static_cast<double>(classes) && target == std::floor(target),
              "cross_entropy: the label {} is not a class from 0 to {}", target, classes - 1);
    }
  }
};

/// The mean of a loss that pairs each output with one target.
template <class Formula>
class PairedLoss : public BuiltInLoss {
 public:
  [[nodiscard]] formula::Loss formula() const final { return Formula(); }

  void check(const Shape& output, const Schema& schema) const final {
    require_targets(name(), element_count(output), output, schema);
    require(name() != "logistic" || classes_in(schema) <= 2, "logistic: the data has {} classes; use cross_entropy",
            classes_in(schema));
  }
};

class Logistic final : public PairedLoss<formula::Logistic> {
 public:
  [[nodiscard]] std::string name() const override { return "logistic"; }
  [[nodiscard]] Metrics metrics() const override { return {accuracy(), auc()}; }

  void check_targets(const Batch& batch, std::string_view column, std::size_t /*outputs_per_sample*/) const override {
    const Targets targets(batch, column);
    for (std::size_t i = 0; i < targets.size(); ++i) {
      if (targets[i] < 0 || targets[i] > 1) reject("logistic: the label {} is not from 0 to 1", targets[i]);
    }
  }
};

class MeanSquaredError final : public PairedLoss<formula::SquaredError> {
 public:
  [[nodiscard]] std::string name() const override { return "mse"; }
};

}  // namespace

void BuiltInLoss::compute(std::span<const float> outputs, const Batch& batch, std::span<float> losses,
                          std::span<float> gradient) const {
  const Targets targets(batch);
  const std::size_t width = outputs.size() / batch.size();
  check_targets(batch, "target", width);
  for (std::size_t sample = 0; sample < batch.size(); ++sample) {
    losses[sample] = formula::loss_of_sample(
        formula(), sample, outputs.subspan(sample * width, width), [&](std::size_t i) { return targets[i]; },
        gradient.subspan(sample * width, width));
  }
}

std::shared_ptr<const Loss> cross_entropy() { return std::make_shared<CrossEntropy>(); }
std::shared_ptr<const Loss> logistic() { return std::make_shared<Logistic>(); }
std::shared_ptr<const Loss> mse() { return std::make_shared<MeanSquaredError>(); }

}  // namespace troupe
