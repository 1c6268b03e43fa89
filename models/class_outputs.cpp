#include "models/class_outputs.hpp"

#include "core/check.hpp"
#include "models/targets.hpp"

namespace troupe {

ClassOutputs class_outputs_of(const Shape& output, const CrossEntropyOptions& options) {
  const bool are_last =
      output.size() < 2 ||
      (options.class_axis == ClassAxis::usual ? output.size() == 2 : options.class_axis == ClassAxis::last);
  const std::size_t classes = output.empty() ? 1 : output[are_last ? output.size() - 1 : 0];
  return {classes, are_last, static_cast<double>(options.ignore_label)};
}

double weight_of(const std::optional<ClassOutputs>& layout, const Batch& batch, Range samples) {
  const std::span<const float> weights = batch.sample_weights();
  if (samples.size() == 0 || (!layout && weights.empty())) return static_cast<double>(samples.size());
  const std::optional<Targets> targets = layout ? std::optional(Targets(batch, layout->target)) : std::nullopt;
  const std::size_t positions = targets ? targets->size() / batch.size() : 1;
  double sum = 0;
  for (std::size_t sample = samples.begin; sample < samples.end; ++sample) {
    const double weight = weights.empty() ? 1 : weights[sample];
    if (weight < 0) reject("a sample has the negative weight {}", weights[sample]);
    std::size_t counted = 0;
    for (std::size_t i = sample * positions; i < (sample + 1) * positions; ++i)
      counted += targets && (*targets)[i] == layout->ignored ? 0 : 1;
    sum += weight * (static_cast<double>(counted) / static_cast<double>(positions));
  }
  return sum;
}

void with_counted_positions(const std::optional<ClassOutputs>& layout, std::span<const float> outputs,
                            const Batch& batch, const std::function<void(std::span<const float>, const Batch&)>& use) {
  if (!layout || outputs.empty()) return use(outputs, batch);
  const Targets targets(batch, layout->target);
  require(outputs.size() == targets.size() * layout->classes, "the model gave {} outputs for {} labels of {} classes",
          outputs.size(), targets.size(), layout->classes);
  std::vector<std::size_t> rows;
  for (std::size_t row = 0; row < targets.size(); ++row) {
    if (targets[row] != layout->ignored) rows.push_back(row);
  }
  if (rows.size() == batch.size() && rows.size() == targets.size()) return use(outputs, batch);
  if (rows.empty()) return;
  Batch counted({{layout->target, ColumnType::integer}, {"weight", ColumnType::dense}}, rows.size());
  const std::span<std::int64_t> labels = counted.integers(layout->target);
  const std::span<float> weights = counted.dense("weight");
  std::vector<float> scores;
  scores.reserve(rows.size() * layout->classes);
  for (std::size_t i = 0; i < rows.size(); ++i) {
    labels[i] = static_cast<std::int64_t>(targets[rows[i]]);
    weights[i] = static_cast<float>(targets.weight(rows[i]));
    const ScoresAt own = scores_at(*layout, targets.size() / batch.size(), rows[i]);
    for (std::size_t number = 0; number < layout->classes; ++number) scores.push_back(outputs[own[number]]);
  }
  use(scores, counted);
}

}  // namespace troupe
