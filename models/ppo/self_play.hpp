#pragma once

// A policy's past snapshots, and their Elo ratings. The first plays at random, and has the rating 0.

#include "models/ppo/experience.hpp"
#include "troupe/ppo.hpp"

namespace troupe::rl {

/// Random play and the latest snapshot each get a quarter of the games, and all share the rest. With too few games
/// against random play, a policy meets only the positions that its own kind leads to.
std::size_t draw_opponent(const PolicyProgress& progress, Random& random);
/// What the learner gains, a snapshot loses. Otherwise beating each one in turn would raise the ratings without end.
void rate(PolicyProgress& progress, const Game& game);
/// If one is due.
void take_snapshot(PolicyProgress& progress, const SelfPlay& options, std::uint64_t step,
                   std::span<const float> weights);

}  // namespace troupe::rl
