#pragma once

#include "actors/shards/messages.hpp"
#include "models/state_bounds.hpp"

namespace troupe {

/// Upper bounds on all weights and optimizer state in the shards. They prove that the usual update cannot overflow,
/// so that it needs no trial on the shards before it is committed.
class StepBounds {
 public:
  /// Where trainers step locally, shards only add and blend.
  StepBounds(const CheckedJob& checked, bool steps_locally) : checked_(checked), steps_locally_(steps_locally) {}

  /// From the largest magnitude that any shard holds.
  void set(float largest) { bounds_ = StateBounds::measured(largest); }
  void forget() { bounds_ = {}; }
  /// Returns whether the update is certain to stay finite, and if so moves the bounds past it. `pushed` is the sum of
  /// its pushes' largest magnitudes.
  bool prove(const ShardUpdate& update, double pushed);
  /// Whether the shards should be measured, before the bounds grow too large to prove anything.
  [[nodiscard]] bool are_loose() const;

 private:
  [[nodiscard]] StateBounds after_gradient(const ShardUpdate& update, double pushed) const;

  const CheckedJob& checked_;
  bool steps_locally_;
  StateBounds bounds_;
};

}  // namespace troupe
