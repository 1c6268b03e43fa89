#pragma once

#include "actors/compute/update.hpp"

namespace troupe {

/// What the step before has carried over; nothing at the start. It lies in a slot after the optimizer's.
Floats carried_by(const CheckedJob& checked, const ModelState& state);

/// What the node that has learnt from a rollout sends to the others. They do not learn for themselves, which would
/// take as long, and give other bits on another kind of processor.
struct LearntState {
  std::uint64_t round = 0;
  bool is_finite = true;
  Floats weights{};
  std::vector<Floats> slots{};
  Records records{};
  std::map<std::string, double> norms{};

  void serialize(auto& archive) { archive(round, is_finite, weights, slots, records, norms); }
};

/// The step of a RolloutModel: all of its updates, on a copy of the state.
class RolloutUpdate : public PendingUpdate {
 public:
  RolloutUpdate(const Node& node, UpdateSettings settings, Averaged played, ModelState before)
      : PendingUpdate(node, std::move(settings), std::move(played), std::move(before)) {}

  std::optional<UpdateTask> next_task(const std::stop_token& /*stop*/) override { return std::nullopt; }

  /// On this thread and any that are idle.
  [[nodiscard]] LearntState learn(const std::stop_token& stop) const;
  /// Completes the step.
  void adopt(LearntState learnt);
};

}  // namespace troupe
