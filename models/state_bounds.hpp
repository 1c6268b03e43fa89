#pragma once

#include <cmath>

#include "troupe/optimizer.hpp"
#include "troupe/tables.hpp"

namespace troupe {

/// Upper bounds on the magnitudes in a model's weights and optimizer state. They prove that the usual step stays
/// finite before it is taken. By default nothing is known.
struct StateBounds {
  double weight = HUGE_VAL;
  /// Momentum, or Adam's mean.
  double velocity = HUGE_VAL;
  /// Sums of squared gradients.
  double squares = HUGE_VAL;

  /// From the largest magnitude in the whole state.
  static StateBounds measured(double largest) { return {largest, largest, largest}; }
  /// Widens these to cover the others.
  void include(const StateBounds& other);
  /// Whether nothing within them can have overflowed.
  [[nodiscard]] bool are_safe() const;
  /// Whether the state should be measured, before they grow too large to prove anything.
  [[nodiscard]] bool are_loose() const;
  /// With room for a step's rounding errors.
  [[nodiscard]] StateBounds rounded_up() const;
};

struct StepInputs {
  /// A bound on the mean gradient.
  double gradient = 0;
  double lr = 0;
  double weight_decay = 0;
  /// How many squares go into one sum.
  double width = 1;
};

/// Nothing is known after a custom optimizer's step.
StateBounds bounds_after(const Optimizer& optimizer, const StateBounds& before, const StepInputs& in);
StateBounds bounds_after(const RowAdaGrad& optimizer, const StateBounds& before, const StepInputs& in);

/// NaN, which comes of 0 times infinity, is no bound either.
inline double larger_bound(double one, double other) { return std::isnan(other) ? HUGE_VAL : std::fmax(one, other); }

}  // namespace troupe
