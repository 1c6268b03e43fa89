#pragma once

#include "models/policies/actor_critic.hpp"
#include "models/ppo/experience.hpp"

namespace troupe::rl {

/// One policy's moves in a step, put in the order in which each agent made them.
class Rollout {
 public:
  /// One agent's moves without a gap. Unless the last ends the episode, it gives only its value.
  struct Trajectory {
    Range rows;
    /// The actor's memory and the critic's at the start; empty for zeros.
    std::array<std::vector<float>, 2> states{};
  };

  /// Rows that a network reads together. Without memory, that is one.
  struct Sequence {
    Range rows;
    std::size_t trajectory = 0;
    /// Whether its rows have advantages.
    bool is_learnt_from = true;
  };

  /// What a network makes of all rows.
  struct Unrolled {
    std::vector<float> outputs;
    /// At the start of each sequence.
    std::vector<float> states;
  };

  /// It goes on from the open agents, which it takes out of `progress`. Sequences have at most `length` rows.
  Rollout(const Moves& given, PolicyProgress& progress, std::size_t length);

  /// `which` is 0 for the actor, and 1 for the critic. `inputs` are the standardized observations.
  Unrolled unroll(PolicyNetwork& network, std::size_t which, const float* weights, std::span<const float> inputs) const;
  /// Puts the agents that will go on into `progress`, with the states that `unroll` gave each network.
  void leave_open(PolicyProgress& progress, const std::array<Unrolled, 2>& unrolled) const;

  Moves moves;
  std::vector<Trajectory> trajectories;
  std::vector<Sequence> sequences;
};

/// Some sequences, as a network takes them.
class Gathered {
 public:
  void gather(const Rollout& rollout, std::span<const std::size_t> sequences, std::span<const float> all_inputs,
              std::span<const float> all_states);

  std::vector<std::size_t> rows;
  std::vector<std::size_t> lengths;
  std::vector<float> inputs;
  std::vector<float> states;
};

}  // namespace troupe::rl
