#pragma once

#include "models/rollout_model.hpp"
#include "troupe/ppo.hpp"

namespace troupe::rl {

/// One step of PPO, for all policies.
RolloutModel::Learnt learn(const PpoOptions& options, const RolloutModel::Learning& learning);

}  // namespace troupe::rl
