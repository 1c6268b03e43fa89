#pragma once

#include <atomic>

#include "actors/local/lane.hpp"

namespace troupe {

/// The common state after a round, made beside the one before it.
class RoundUpdate {
 public:
  RoundUpdate(const Node& node, std::shared_ptr<const Beginnings> from);

  /// Threads share it by ranges of the weights.
  void apply_mean(const Averaged& sum, Range range);
  /// Adds those of all replicas, in their order.
  void apply_signs(const std::map<std::uint32_t, SharedSigns>& shared);

  [[nodiscard]] bool is_finite() const { return finite_; }
  [[nodiscard]] const ModelState& after() const { return after_; }

 private:
  void step_weights(const Block& block, std::span<const float> mean_change);

  const Node& node_;
  const CheckedReplicas& replicas_;
  std::shared_ptr<const Beginnings> from_;
  ModelState after_;
  std::atomic<bool> finite_ = true;
};

}  // namespace troupe
