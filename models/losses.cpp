#include "models/losses.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/class_outputs.hpp"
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
  explicit CrossEntropy(CrossEntropyOptions options) : options_(options) {}

  [[nodiscard]] std::string name() const override { return "cross_entropy"; }
  [[nodiscard]] Metrics metrics() const override { return {accuracy()}; }
  [[nodiscard]] std::optional<CrossEntropyOptions> class_options() const override { return options_; }

  void check(const Shape& output, const Schema& schema) const override {
    const ClassOutputs layout = class_outputs_of(output, options_);
    require(layout.classes > 1,
            "cross_entropy: it needs one output for each of two or more classes, but the model gives {}",
            to_text(output));
    const std::size_t positions = element_count(output) / layout.classes;
    const auto target = std::ranges::find(schema, "target", &Column::name);
    if (const std::size_t given = target == schema.end() ? positions : element_count(target->shape);
        output.size() > 1 && given != positions) {
      require(given > 1, "cross_entropy: a sample has one label, but the model gives {}; is a flatten layer missing?",
              to_text(output));
      require(given * (layout.are_last ? output[0] : output.back()) != element_count(output),
              "cross_entropy: the labels {} suit the outputs {} only if model.class_axis is \"{}\"",
              to_text(target->shape), to_text(output), layout.are_last ? "first" : "last");
    }
    require_targets(name(), positions, output, schema);
    require(classes_in(schema) <= layout.classes,
            "cross_entropy: the data has {} classes, but the model has {} outputs{}", classes_in(schema),
            layout.classes, classes_in(schema) > 20 ? "; if the label is a quantity, use the loss mse" : "");
  }

  [[nodiscard]] formula::Loss formula() const override {
    return formula::CrossEntropy{static_cast<double>(options_.ignore_label)};
  }

  void check_targets(const Batch& batch, std::string_view column, std::size_t classes) const override {
    const Targets targets(batch, column);
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const double target = targets[i];
      if (target == static_cast<double>(options_.ignore_label)) continue;
      require(target >= 0 && target < static_cast<double>(classes) && target == std::floor(target),
              "cross_entropy: the label {} is not a class from 0 to {}", target, classes - 1);
    }
  }

 private:
  CrossEntropyOptions options_;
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

  void check_targets(const Batch& batch, std::string_view column, std::size_t /*classes*/) const override {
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
  const std::optional<CrossEntropyOptions> options = class_options();
  const std::size_t positions = options ? targets.size() / batch.size() : 1;
  const std::size_t width = outputs.size() / batch.size() / positions;
  const ClassOutputs layout{width, !options || options->class_axis != ClassAxis::first};
  check_targets(batch, "target", width);
  std::ranges::fill(losses, 0.0F);
  std::vector<float> scores(width);
  std::vector<float> grads(width);
  for (std::size_t row = 0; row < batch.size() * positions; ++row) {
    const ScoresAt own = scores_at(layout, positions, row);
    for (std::size_t i = 0; i < width; ++i) scores[i] = outputs[own[i]];
    const auto share = static_cast<float>(positions);
    losses[row / positions] +=
        formula::loss_of_sample(formula(), row, scores, [&](std::size_t i) { return targets[i]; }, grads) / share;
    for (std::size_t i = 0; i < width; ++i) gradient[own[i]] = grads[i] / share;
  }
}

std::shared_ptr<const Loss> cross_entropy() { return cross_entropy({}); }
std::shared_ptr<const Loss> cross_entropy(CrossEntropyOptions options) {
  return std::make_shared<CrossEntropy>(options);
}
std::shared_ptr<const Loss> logistic() { return std::make_shared<Logistic>(); }
std::shared_ptr<const Loss> mse() { return std::make_shared<MeanSquaredError>(); }

}  // namespace troupe
