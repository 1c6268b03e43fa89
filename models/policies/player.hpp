#pragma once

#include "models/policies/actor_critic.hpp"

namespace troupe {

/// What a Player and a LiveAgent act with. After its constructor it allocates nothing.
class PolicyRunner {
 public:
  explicit PolicyRunner(const Policy& policy);

  [[nodiscard]] const Distribution& distribution() const { return distribution_; }
  /// The memory moves on.
  Distribution::Parameters parameters(const Weights& weights, std::span<const float> observation, Mask allowed);
  /// Without `random`, it is the likeliest.
  Action draw(const Distribution::Parameters& parameters, Random* random);
  /// What `draw` gave last, as a Distribution keeps it.
  [[nodiscard]] std::span<const float> action() const { return action_; }
  void forget() { std::ranges::fill(state_, 0.0F); }

 private:
  Policy policy_;
  PolicyNetwork network_;
  Distribution distribution_;
  std::vector<Tensor> tensors_;
  /// Only weights from `ppo` have it.
  Tensor first_moment_;
  std::vector<float> input_;
  std::vector<float> state_;
  std::vector<float> action_;
};

}  // namespace troupe
