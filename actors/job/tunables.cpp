// The settings that may change while a run goes on.

#include <algorithm>
#include <cmath>
#include <ranges>

#include "actors/job/checked_job.hpp"
#include "core/check.hpp"
#include "models/layer_graph.hpp"

namespace troupe {
namespace {

/// Calls `visit(name, value)` for the optimizer's settings, apart from the rates.
void for_each_setting(Optimizer& optimizer, const std::function<void(const char*, double&)>& visit) {
  std::visit(
      [&](auto& options) {
        if constexpr (requires { options.eps; }) visit("optimizer.eps", options.eps);
        if constexpr (requires { options.beta1; }) {
          visit("optimizer.beta1", options.beta1);
          visit("optimizer.beta2", options.beta2);
        }
        // Without momentum, the optimizer keeps no state for it.
        if constexpr (requires { options.momentum; }) {
          if (options.momentum > 0) visit("optimizer.momentum", options.momentum);
        }
      },
      optimizer);
}

}  // namespace

void check_tunables(CheckedJob& checked) {
  const Job& job = checked.job;
  Hyperparameters& all = checked.tunables = job.hyperparameters;
  for (const auto& [name, value] : all)
    require(!name.starts_with("optimizer.") && !name.starts_with("model."),
            "hyperparameters: the name \"{}\" is reserved", name);
  std::visit(
      [&](const auto& options) { all.insert({{lr_name, options.lr}, {weight_decay_name, options.weight_decay}}); },
      job.optimizer);
  for (const auto& [name, value] : all) {
    check_change(all, name, value);
    checked.shared_settings[job.hyperparameters.contains(name) ? "hyperparameters." + name : name] =
        fmt::to_string(value);
  }
  if (const auto* network = dynamic_cast<const LayerGraph*>(checked.model.get())) all.merge(network->tunables());
  if (checked.rollouts != nullptr) all.merge(checked.rollouts->tunables());
  Optimizer optimizer = job.optimizer;
  for_each_setting(optimizer, [&](const char* name, double value) { all[name] = value; });
}

void check_scheduled_changes(CheckedJob& checked) {
  for (const auto& [step, values] : checked.job.changes) {
    for (const auto& [name, value] : values) {
      check_change(checked.tunables, name, value);
      checked.shared_settings[fmt::format("changes.{}.{}", step, name)] = fmt::to_string(value);
    }
  }
}

void check_change(const Hyperparameters& known, const std::string& name, double value) {
  require(known.contains(name) || name != "optimizer.momentum",
          "{} can be changed only under sgd with a momentum above 0, and not under the parameter server", name);
  require(known.contains(name), "\"{}\" cannot be changed; this job can change {}", name,
          fmt::join(std::views::keys(known), ", "));
  require(std::isfinite(value), "{} must be finite", name);
  if (name.starts_with("model.") && !name.starts_with("model.layers[")) return check_rollout_setting(name, value);
  if (name.starts_with("optimizer.") || name.starts_with("model.")) require_at_least_zero(name, value);
  if (name.starts_with("optimizer.beta") || name.starts_with("model."))
    require(value < 1, "{} must be below 1, not {}", name, value);
  if (name == "optimizer.momentum" || name == "optimizer.eps") require(value > 0, "{} must stay above 0", name);
}

Rates CheckedJob::rates(const Hyperparameters& changes, const SchedulePosition& position) const {
  const auto value_of = [&](const char* name) { return (changes.contains(name) ? changes : tunables).at(name); };
  const double scale = rate_scale(job.schedule, job.warmup, position);
  return {value_of(lr_name) * scale, value_of(weight_decay_name), scale, position.updates + 1};
}

Hyperparameters CheckedJob::for_passes(Hyperparameters changes) const {
  changes.insert(job.hyperparameters.begin(), job.hyperparameters.end());
  changes.erase(lr_name);
  changes.erase(weight_decay_name);
  return changes;
}

Optimizer CheckedJob::optimizer_with(const Hyperparameters& changes) const {
  Optimizer optimizer = job.optimizer;
  for_each_setting(optimizer, [&](const char* name, double& value) {
    if (changes.contains(name)) value = changes.at(name);
  });
  return optimizer;
}

std::shared_ptr<const Rule> CheckedJob::rule_with(const Hyperparameters& changes) const {
  const bool is_custom = std::holds_alternative<CustomOptimizer>(job.optimizer);
  return changes.empty() || is_custom ? rule : make_rule(optimizer_with(changes));
}

StateBounds CheckedJob::bounds_after(const Optimizer& optimizer, const StateBounds& before, double gradient,
                                     const Rates& rates) const {
  StateBounds after = before;
  for (const ParameterGroup& group : groups) {
    const StepInputs inputs{gradient, rates.lr * group.lr_scale, group.weight_decay.value_or(rates.weight_decay)};
    after.include(troupe::bounds_after(optimizer, before, inputs));
  }
  return after;
}

}  // namespace troupe
