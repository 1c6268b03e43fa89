// Each bound follows a formula of formulas.hpp or row_rules.cpp, and also covers its intermediate values.

#include "models/state_bounds.hpp"

#include <algorithm>

#include "core/overloaded.hpp"

namespace troupe {
namespace {

/// Far enough below the largest float to leave room for sums of a few such values.
constexpr double safe_limit = 1e36;
/// A smaller divisor may underflow to zero.
constexpr double least_divisor = 1e-20;

StateBounds after_step(const auto& options, const StateBounds& before, const StepInputs& in) {
  using Options = std::remove_cvref_t<decltype(options)>;
  const double lr = in.lr;
  // The 1 makes it a bound on the decay itself too.
  const double decayed = in.weight_decay * (before.weight + 1);
  const double gradient = in.gradient + (std::is_same_v<Options, AdamW> ? 0 : decayed);
  const double squares = before.squares + (in.width * gradient * gradient);
  if (larger_bound(larger_bound(lr, decayed), gradient) >= safe_limit) return {};
  return Overloaded{[&](const Sgd& sgd) -> StateBounds {
                      const double velocity = (sgd.momentum * before.velocity) + gradient;
                      return {before.weight + (lr * (gradient + velocity)), velocity, before.squares};
                    },
                    [&](const AdaGrad& adagrad) -> StateBounds {
                      // The divisor is at least the gradient, unless its square underflows.
                      if (adagrad.eps < least_divisor) return {};
                      return {before.weight + (lr * (gradient + 100)), before.velocity, squares};
                    },
                    [&](const RowAdaGrad& row) -> StateBounds {
                      if (row.initial_sum < least_divisor) return {};
                      return {before.weight + (lr * gradient), before.velocity, squares};
                    },
                    [&](const CustomOptimizer&) -> StateBounds { return {}; },
                    [&](const auto& adam) -> StateBounds {
                      if (adam.eps < least_divisor) return {};
                      const double mean = std::max(before.velocity, gradient);
                      const double change = lr * mean / ((1 - adam.beta1) * std::min(adam.eps, 1.0));
                      return {before.weight + (lr * decayed) + change, mean, squares};
                    }}(options);
}

}  // namespace

void StateBounds::include(const StateBounds& other) {
  *this = {larger_bound(weight, other.weight), larger_bound(velocity, other.velocity),
           larger_bound(squares, other.squares)};
}

bool StateBounds::are_safe() const { return weight < safe_limit && velocity < safe_limit && squares < safe_limit; }

bool StateBounds::are_loose() const {
  constexpr double loose = 1e15;
  return weight > loose || velocity > loose || squares > loose * loose;
}

StateBounds StateBounds::rounded_up() const {
  constexpr double rounding = 1.0001;
  return {weight * rounding, velocity * rounding, squares * rounding};
}

StateBounds bounds_after(const Optimizer& optimizer, const StateBounds& before, const StepInputs& in) {
  return std::visit([&](const auto& options) { return after_step(options, before, in); }, optimizer);
}

StateBounds bounds_after(const RowAdaGrad& optimizer, const StateBounds& before, const StepInputs& in) {
  return after_step(optimizer, before, in);
}

}  // namespace troupe
