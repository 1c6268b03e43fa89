#pragma once

#include "models/ppo/experience.hpp"
#include "models/ppo/policies.hpp"
#include "troupe/ppo.hpp"

namespace troupe::rl {

/// What training gives an episode, and takes from it.
struct Training {
  const Carried& carried;
  Experience& experience;
};

/// Calls the host's `play` once, and returns the mean return of its agents, opponents aside. That is NaN if one saw a
/// non-finite value. `training` is null in a validation.
double play_episode(const PpoOptions& options, Policies& policies, Pass& pass, const Training* training);

}  // namespace troupe::rl
