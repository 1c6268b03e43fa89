#pragma once

#include "models/ppo/rollout.hpp"
#include "models/rollout_model.hpp"
#include "troupe/ppo.hpp"

namespace troupe::rl {

/// One policy's part of a step. Its two networks share no weights, so each can make its passes on another thread.
class PolicyUpdate {
 public:
  /// It estimates the advantages, and brings the normalization up to date. `range` is the policy's in the weights.
  PolicyUpdate(const PpoOptions& options, const RolloutModel::Learning& learning, ActorCritic& policy, Range range,
               const Moves& moves, PolicyProgress& progress);

  [[nodiscard]] bool has_moves() const { return !learnt_from_.empty(); }
  /// These two return whether all updates were finite.
  bool train_actor(Random random);
  bool train_critic(Random random);
  /// After them. It adapts the actor's rate, and records how the last pass went.
  void finish(const std::string& prefix, Records& records);

 private:
  /// Writes the gradients of some rows' mean loss.
  using Loss = std::function<void(std::span<const std::size_t> rows, std::span<const float> outputs,
                                  std::span<float> grads, std::span<float> gradient)>;

  [[nodiscard]] Distribution::Parameters parameters(std::size_t row, std::span<const float> outputs) const;
  void weigh_old_moves();
  /// Returns whether the rewards tell any move from another.
  bool guess_first_value();
  void seek_novelty();
  void estimate_advantages();
  void normalize_targets();
  bool train(PolicyNetwork& network, std::size_t which, Range own, Random& random, const Loss& loss);

  const PpoOptions& options_;
  const RolloutModel::Learning& learning_;
  ActorCritic& policy_;
  Range range_;
  std::span<float> weights_ = range_.of(learning_.weights);
  PolicyProgress& progress_;
  Rollout rollout_;
  std::vector<std::size_t> learnt_from_;
  /// In a pass.
  std::size_t updates_ = 0;
  /// Until there is, the critic waits.
  bool has_feedback_ = true;
  std::array<Rollout::Unrolled, 2> unrolled_;

  // For each row.
  std::vector<float> inputs_;
  /// Under the weights that this step began with.
  std::vector<float> log_probabilities_;
  /// Below 1 for a move that older weights chose, and that has become less likely since.
  std::vector<float> importances_;
  std::vector<float> advantages_;
  std::vector<float> targets_;

  // Over the last pass.
  Summary divergence_;
  Summary clipped_;
  Summary entropy_;
  alignas(64) Summary value_loss_;
};

}  // namespace troupe::rl
