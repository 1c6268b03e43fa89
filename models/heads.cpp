#include "models/heads.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/class_outputs.hpp"
#include "models/losses.hpp"

namespace troupe {
namespace {

/// That column as "target", and the samples' weights.
Schema schema_for(const std::string& target, const Schema& schema) {
  const auto found = std::ranges::find(schema, target, &Column::name);
  require(found != schema.end() && found->type != ColumnType::keys,
          "an output needs the column \"{}\", but the data has {}", target, to_text(schema));
  Schema own = {{"target", found->type, found->shape}};
  std::ranges::copy_if(schema, std::back_inserter(own), [](const Column& column) { return column.name == "weight"; });
  return own;
}

/// Losses and metrics read the column "target".
template <class Use>
void with_target(const std::string& target, const Batch& batch, const Use& use) {
  if (target == "target") return use(batch);
  Batch own(schema_for(target, batch.schema()), batch.size());
  if (own.schema()[0].type == ColumnType::dense) {
    std::ranges::copy(batch.dense(target), own.dense("target").begin());
  } else {
    std::ranges::copy(batch.integers(target), own.integers("target").begin());
  }
  if (!batch.sample_weights().empty()) std::ranges::copy(batch.sample_weights(), own.dense("weight").begin());
  use(own);
}

class HeadsMetric final : public Metric {
 public:
  HeadsMetric(std::shared_ptr<const Metric> metric, std::string target, Range own, bool is_alone,
              std::optional<ClassOutputs> classes)
      : metric_(std::move(metric)),
        target_(std::move(target)),
        own_(own),
        is_alone_(is_alone),
        classes_(std::move(classes)) {
    if (classes_) classes_->target = "target";
  }

  [[nodiscard]] std::string name() const override {
    return is_alone_ ? metric_->name() : target_ + "." + metric_->name();
  }
  [[nodiscard]] bool higher_is_better() const override { return metric_->higher_is_better(); }
  [[nodiscard]] std::size_t sum_count() const override { return metric_->sum_count(); }
  [[nodiscard]] double value(std::span<const double> sums) const override { return metric_->value(sums); }
  void add(std::span<const float> outputs, const Batch& batch, std::span<double> sums) const override {
    with_own(outputs, batch, [&](std::span<const float> scores, const Batch& own) { metric_->add(scores, own, sums); });
  }
  [[nodiscard]] bool needs_ranks() const override { return metric_->needs_ranks(); }
  [[nodiscard]] double value_of_ranks(std::span<const RankedOutput> ranked) const override {
    return metric_->value_of_ranks(ranked);
  }
  [[nodiscard]] std::vector<RankedOutput> to_rank(std::span<const float> outputs, const Batch& batch) const override {
    std::vector<RankedOutput> ranked;
    with_own(outputs, batch,
             [&](std::span<const float> scores, const Batch& own) { ranked = metric_->to_rank(scores, own); });
    return ranked;
  }

 private:
  void with_own(std::span<const float> outputs, const Batch& batch,
                const std::function<void(std::span<const float>, const Batch&)>& use) const {
    with_target(target_, batch, [&](const Batch& own) {
      if (is_alone_) return with_counted_positions(classes_, outputs, own, use);
      with_counted_positions(classes_, outputs_at(own_, outputs, batch.size()), own, use);
    });
  }

  std::shared_ptr<const Metric> metric_;
  std::string target_;
  Range own_;
  bool is_alone_;
  std::optional<ClassOutputs> classes_;
};

}  // namespace

std::vector<float> outputs_at(Range own, std::span<const float> outputs, std::size_t samples) {
  std::vector<float> part(samples * own.size());
  for (std::size_t sample = 0; sample < samples; ++sample)
    std::copy_n(&outputs[(sample * (outputs.size() / samples)) + own.begin], own.size(), &part[sample * own.size()]);
  return part;
}

Head::Head(Network::Value value, OutputOptions options, ClassAxis usual)
    : value_(std::move(value)),
      options_(std::move(options)),
      built_in_(dynamic_cast<const BuiltInLoss*>(options_.loss.get())) {
  require(options_.loss != nullptr, "the model has no loss");
  require(options_.weight >= 0 && std::isfinite(options_.weight), "an output's weight must be finite and at least 0");
  std::optional<CrossEntropyOptions> own = built_in_ != nullptr ? built_in_->class_options() : std::nullopt;
  if (!own) return;
  if (own->class_axis == ClassAxis::usual) own->class_axis = usual;
  classes_ = class_outputs_of(value_.shape, *own);
  classes_->target = options_.target;
  own->class_axis = classes_->are_last ? ClassAxis::last : ClassAxis::first;
  options_.loss = cross_entropy(*own);
  built_in_ = dynamic_cast<const BuiltInLoss*>(options_.loss.get());
}

std::string Head::description() const {
  const auto& [loss, target, weight, auxiliary] = options_;
  return target == "target" && weight == 1 ? loss->name()
                                           : fmt::format("{} times {} of {}", weight, loss->name(), target);
}

void Head::check(const Shape& output, const Schema& schema) const {
  options_.loss->check(output, options_.target == "target" ? schema : schema_for(options_.target, schema));
}

void Head::check_targets(const Batch& batch) const {
  if (built_in_ != nullptr) built_in_->check_targets(batch, options_.target, classes_ ? classes_->classes : 0);
}

void Head::apply_loss(std::span<const float> outputs, const Batch& batch, std::span<double> losses,
                      std::span<float> gradient) const {
  losses_.resize(batch.size());
  std::ranges::fill(gradient, 0.0F);
  with_target(options_.target, batch,
              [&](const Batch& own) { options_.loss->compute(outputs, own, losses_, gradient); });
  const std::span<const float> weights = batch.sample_weights();
  const std::size_t each = outputs.size() / std::max<std::size_t>(batch.size(), 1);
  for (std::size_t sample = 0; sample < losses_.size(); ++sample) {
    const float weight = static_cast<float>(options_.weight) * (weights.empty() ? 1 : weights[sample]);
    losses[sample] = double{weight} * losses_[sample];
    for (float& grad : gradient.subspan(sample * each, each)) grad *= weight;
  }
}

double Head::summed_loss(std::span<const float> outputs, const Batch& batch, std::span<float> gradient) const {
  std::vector<double> losses(batch.size());
  apply_loss(outputs, batch, losses, gradient);
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

Metrics Head::metrics(Range own, std::size_t all) const {
  Metrics metrics = options_.loss->metrics();
  if (own.size() == all && options_.target == "target") return metrics;
  for (auto& metric : metrics)
    metric = std::make_shared<HeadsMetric>(metric, options_.target, own, own.size() == all, classes_);
  return metrics;
}

}  // namespace troupe
