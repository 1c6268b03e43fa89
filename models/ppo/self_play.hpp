#pragma once

// A policy's past snapshots, and their Elo ratings. The first plays at random, and has the rating 0.

#include "models/ppo/experience.hpp"
#include "troupe/ppo.hpp"

namespace troupe::rl {

/// The latest snapshot half of the time, and otherwise any.
std::size_t draw_opponent(const PolicyProgress& progress, Random& random);
/// Only the learner's rating moves. A snapshot keeps the one that it was taken with.
void rate(PolicyProgress& progress, const Game& game);
/// If one is due.
void take_snapshot(PolicyProgress& progress, const SelfPlay& options, std::uint64_t step,
                   std::span<const float> weights);

}  // namespace troupe::rl
