#pragma once

// What is said about replicas that step alone. actors/topologies/local.cpp shows the order.

#include "comm/population_messages.hpp"
#include "comm/signs.hpp"

namespace troupe {

/// How one replica begins a round.
struct Outset {
  enum class State : std::uint8_t { fresh, kept, handed };

  State state = State::fresh;
  /// Under gossip: its share once it has given any away, and the shares that come with others' weights, by giver.
  double share = 0;
  std::map<std::uint32_t, double> gifts{};

  void serialize(auto& archive) { archive(state, share, gifts); }
};

struct LocalRound {
  /// Its portions are the replicas, and its hyperparameters all that have been changed.
  Step step{};
  /// The step count before and after it. Replicas take turns at these.
  Range steps{};
  /// For the schedule.
  std::uint64_t updates = 0;
  std::uint64_t total_steps = 0;
  /// As in LocalProgress.
  std::uint64_t earlier_rounds = 0;
  std::uint64_t local_updates = 0;
  /// For each of the node's replicas.
  std::vector<Outset> outsets{};

  void serialize(auto& archive) { archive(step, steps, updates, total_steps, earlier_rounds, local_updates, outsets); }
};

/// To the node that keeps a replica's state, which answers with Handed to the receiver.
struct Hand {
  std::uint64_t round = 0;
  std::uint32_t replica = 0;
  /// Only its weights.
  bool is_gift = false;
  NodeId node = 0;
  Role role = Role::replica;

  void serialize(auto& archive) { archive(round, replica, is_gift, node, role); }
};

struct Handed {
  std::uint64_t round = 0;
  std::uint32_t replica = 0;
  bool is_gift = false;
  ReplicaState state{};

  void serialize(auto& archive) { archive(round, replica, is_gift, state); }
};

/// A replica's update under threshold sharing, for every node.
struct SharedSigns {
  std::uint64_t round = 0;
  std::uint32_t replica = 0;
  Signs signs{};
  /// For untrained state.
  std::vector<double> statistics{};

  void serialize(auto& archive) { archive(round, replica, signs, statistics); }
};

struct LocalReport {
  StepReport node{};
  /// Those of the node's replicas, by number.
  std::map<std::uint64_t, LegStep> steps{};

  void serialize(auto& archive) { archive(node, steps); }
};

}  // namespace troupe
