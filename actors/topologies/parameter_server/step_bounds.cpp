#include "actors/topologies/parameter_server/step_bounds.hpp"

#include <algorithm>
#include <numeric>

namespace troupe {

StateBounds StepBounds::after_gradient(const ShardUpdate& update, double pushed) const {
  double scale = larger_bound(1, update.scale);
  if (!update.policy_scales.empty()) scale *= std::max(std::ranges::max(update.policy_scales), 1.0);
  // A row's mean over its sightings is no larger than its sum, but is worked out with the batch's weight.
  const double gradient = ((pushed + 1) * scale) + std::accumulate(update.weights.begin(), update.weights.end(), 0.0);
  const Rates& rates = update.rates;
  StateBounds after = checked_.bounds_after(checked_.job.optimizer, bounds_, gradient, rates);
  // Untrained tensors take the pushed values.
  after.include({pushed, 0, 0});
  for (const CheckedTable& table : checked_.tables) {
    const auto width = static_cast<double>(table.table.width);
    if (!table.options.optimizer) {
      after.include(bounds_after(checked_.job.optimizer, bounds_, {gradient, rates.lr, rates.weight_decay, width}));
      continue;
    }
    const auto after_own = [&](const auto& own) {
      return bounds_after(own, bounds_, {gradient, own.lr * rates.schedule, own.weight_decay, width});
    };
    after.include(std::visit(after_own, *table.options.optimizer));
  }
  return after;
}

bool StepBounds::prove(const ShardUpdate& update, double pushed) {
  if (update.kind == ShardUpdate::Kind::skip) return true;
  const StateBounds after = update.kind == ShardUpdate::Kind::gradient
                                ? after_gradient(update, pushed)
                                : StateBounds{bounds_.weight + pushed, bounds_.velocity, bounds_.squares};
  if (after.are_safe()) bounds_ = after.rounded_up();
  return after.are_safe();
}

bool StepBounds::are_loose() const {
  // Nothing is known of a custom optimizer, so no measurement would help.
  if (std::holds_alternative<CustomOptimizer>(checked_.job.optimizer) && !steps_locally_) return false;
  return bounds_.are_loose();
}

}  // namespace troupe
