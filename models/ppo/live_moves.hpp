#pragma once

#include "models/ppo/experience.hpp"
#include "models/ppo/policies.hpp"

namespace troupe::rl {

/// Takes in a batch that LiveAgents have written, without the moves that are too old, and records what it holds.
/// Returns the sum of the rewards, or NaN if any value is not finite. Throws InputError if a move is not valid.
double read_live_moves(Pass& pass, const Policies& policies, std::uint64_t max_age, Experience& experience);

}  // namespace troupe::rl
