#pragma once

// What `simulator` and `policy_gradient` share: the plain policy gradient.

#include <deque>

#include "models/policies/actor_critic.hpp"

namespace troupe {

struct WeighedMoves {
  std::vector<float> inputs{};
  std::vector<float> actions{};
  std::vector<float> advantages{};
};

/// One policy, for one thread.
class ReinforcePolicy {
 public:
  /// `offset` is where its weights begin in the model's.
  ReinforcePolicy(const Policy& policy, double entropy, std::size_t offset);

  [[nodiscard]] const std::string& name() const { return policy_.name; }
  [[nodiscard]] const PolicyNetwork& network() const { return network_; }
  [[nodiscard]] const Distribution& distribution() const { return distribution_; }
  [[nodiscard]] Range range() const { return range_; }

  /// They are valid until the next call.
  std::span<const float> outputs(const Pass& pass, std::span<const float> observation);
  /// Returns the sum of -advantage * log p(action) - weight * entropy. It writes its part of the model's gradient,
  /// unless that is empty.
  double learn(const Pass& pass, const WeighedMoves& moves, std::span<float> gradient);

 private:
  Policy policy_;
  PolicyNetwork network_;
  Distribution distribution_;
  Range range_;
  float entropy_;
};

/// A model that is several policies side by side.
class ReinforceModel : public Model {
 public:
  ReinforceModel(const std::vector<Policy>& policies, double entropy);

  [[nodiscard]] ModelSpec spec() const override;
  void initialize(std::span<float> weights, Random& random) const override;
  double score(Pass& pass) override { return gradient(pass, {}); }

 protected:
  [[nodiscard]] std::deque<ReinforcePolicy>& policies() { return policies_; }

 private:
  std::deque<ReinforcePolicy> policies_;
  double entropy_;
};

}  // namespace troupe
