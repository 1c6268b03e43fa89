// Each bound follows a formula of models/formulas.hpp or models/row_rules.cpp, and also covers its intermediate values.

#include "actors/topologies/parameter_server/step_bounds.hpp"

#include <algorithm>
#include <numeric>

#include "core/overloaded.hpp"

namespace troupe {
namespace {

using Bounds = StepBounds::Bounds;

/// Far enough below the largest float to leave room for sums of a few such values.
constexpr double limit = 1e36;
/// A smaller divisor may underflow to zero.
constexpr double least_divisor = 1e-20;
/// More than rounding can add in one step.
constexpr double rounding = 1.0001;

struct Inputs {
  double gradient = 0;
  double lr = 0;
  double weight_decay = 0;
  /// How many squares go into one sum.
  double width = 1;
};

/// NaN, which comes of 0 times infinity, is no bound either.
double larger(double one, double other) { return std::isnan(other) ? HUGE_VAL : std::max(one, other); }

Bounds after_step(const auto& options, const Bounds& before, const Inputs& in) {
  using Options = std::remove_cvref_t<decltype(options)>;
  const double lr = in.lr;
  // The 1 makes it a bound on the decay itself too.
  const double decayed = in.weight_decay * (before.weight + 1);
  const double gradient = in.gradient + (std::is_same_v<Options, AdamW> ? 0 : decayed);
  const double squares = before.squares + (in.width * gradient * gradient);
  if (larger(larger(lr, decayed), gradient) >= limit) return {};
  return Overloaded{[&](const Sgd& sgd) -> Bounds {
                      const double velocity = (sgd.momentum * before.velocity) + gradient;
                      return {before.weight + (lr * (gradient + velocity)), velocity, before.squares};
                    },
                    [&](const AdaGrad& adagrad) -> Bounds {
                      // The divisor is at least the gradient, unless its square underflows.
                      if (adagrad.eps < least_divisor) return {};
                      return {before.weight + (lr * (gradient + 100)), before.velocity, squares};
                    },
                    [&](const RowAdaGrad& row) -> Bounds {
                      if (row.initial_sum < least_divisor) return {};
                      return {before.weight + (lr * gradient), before.velocity, squares};
                    },
                    [&](const CustomOptimizer&) -> Bounds { return {}; },
                    [&](const auto& adam) -> Bounds {
                      if (adam.eps < least_divisor) return {};
                      const double mean = std::max(before.velocity, gradient);
                      const double change = lr * mean / ((1 - adam.beta1) * std::min(adam.eps, 1.0));
                      return {before.weight + (lr * decayed) + change, mean, squares};
                    }}(options);
}

}  // namespace

Bounds StepBounds::after_gradient(const ShardUpdate& update, double pushed) const {
  double scale = larger(1, update.scale);
  if (!update.policy_scales.empty()) scale *= std::max(std::ranges::max(update.policy_scales), 1.0);
  // A row's mean over its sightings is no larger than its sum, but is worked out with the batch's weight.
  const double gradient = ((pushed + 1) * scale) + std::accumulate(update.weights.begin(), update.weights.end(), 0.0);
  // Untrained tensors take the pushed values.
  Bounds after{std::max(bounds_.weight, pushed), bounds_.velocity, bounds_.squares};
  const auto include = [&](const auto& options, const Inputs& inputs) {
    const Bounds own = after_step(options, bounds_, inputs);
    after = {larger(after.weight, own.weight), larger(after.velocity, own.velocity),
             larger(after.squares, own.squares)};
  };
  const Rates& rates = update.rates;
  const auto include_jobs = [&](const Inputs& inputs) {
    std::visit([&](const auto& options) { include(options, inputs); }, checked_.job.optimizer);
  };
  for (const ParameterGroup& group : checked_.groups)
    include_jobs({gradient, rates.lr * group.lr_scale, group.weight_decay.value_or(rates.weight_decay)});
  for (const CheckedTable& table : checked_.tables) {
    const auto width = static_cast<double>(table.table.width);
    if (!table.options.optimizer) {
      include_jobs({gradient, rates.lr, rates.weight_decay, width});
      continue;
    }
    std::visit([&](const auto& own) { include(own, {gradient, own.lr * rates.schedule, own.weight_decay, width}); },
               *table.options.optimizer);
  }
  return after;
}

bool StepBounds::prove(const ShardUpdate& update, double pushed) {
  if (update.kind == ShardUpdate::Kind::skip) return true;
  const Bounds after = update.kind == ShardUpdate::Kind::gradient
                           ? after_gradient(update, pushed)
                           : Bounds{bounds_.weight + pushed, bounds_.velocity, bounds_.squares};
  if (std::max({after.weight, after.velocity, after.squares}) >= limit) return false;
  bounds_ = {after.weight * rounding, after.velocity * rounding, after.squares * rounding};
  return true;
}

bool StepBounds::are_loose() const {
  constexpr double loose = 1e15;
  // Nothing is known of a custom optimizer, so no measurement would help.
  if (std::holds_alternative<CustomOptimizer>(checked_.job.optimizer) && !steps_locally_) return false;
  return bounds_.weight > loose || bounds_.velocity > loose || bounds_.squares > loose * loose;
}

}  // namespace troupe
