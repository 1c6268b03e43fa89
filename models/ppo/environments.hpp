#pragma once

#include "models/ppo/experience.hpp"
#include "models/ppo/policies.hpp"
#include "troupe/ppo.hpp"

namespace troupe::rl {

/// A trainer's environments. It steps those of a portion together, with one call of the policy for all.
/// Each function returns the sum of the returns that it records, or NaN if an environment gave a non-finite value.
class Environments {
 public:
  Environments(const PpoOptions& options, ActorCritic& policy);
  Environments(const Environments&) = delete;
  Environments& operator=(const Environments&) = delete;
  ~Environments();

  /// Makes those environments' share of a rollout.
  double play(Pass& pass, const Carried& carried, Range environments, Experience& experience);
  /// Plays a whole episode for each sample, with the likeliest actions.
  double score(Pass& pass);

 private:
  class Running;

  Running& own(std::map<std::uint64_t, Running>& among, std::uint64_t index);
  /// For each, in their order. The states move on.
  std::span<const float> outputs(const Pass& pass, std::span<Running* const> environments);

  const PpoOptions& options_;
  ActorCritic& policy_;
  /// They are kept only so that their episodes need not be played again.
  std::map<std::uint64_t, Running> training_;
  std::map<std::uint64_t, Running> scoring_;
  std::vector<float> observations_;
  std::vector<float> states_;
};

}  // namespace troupe::rl
