#pragma once

// topology.hpp shows the order of these messages.

#include "actors/compute/work.hpp"
#include "troupe/method.hpp"

namespace troupe {

inline method::Vector as_vector(const Floats& floats) { return {floats.on_host().owner(), floats.size()}; }

/// Nothing may write to the result.
inline Floats as_floats(const method::Vector& vector) {
  return {std::const_pointer_cast<float>(vector.owner()), vector.size()};
}

namespace method {

void serialize(auto& archive, Vector& vector) {
  Floats floats = as_floats(vector);
  archive(floats);
  if constexpr (requires { archive.at_end(); }) vector = as_vector(floats);
}

void serialize(auto& archive, State& state) {
  archive(state.weights, state.optimizer, state.updates, state.vectors, state.numbers);
}

}  // namespace method

/// Names a replica from round to round: its index, or the key of its node's local data.
using ReplicaId = std::uint64_t;
using ReplicaStates = std::map<ReplicaId, method::State>;

/// One batch of a replica.
struct Turn {
  std::uint64_t step = 0;
  Range samples{};

  void serialize(auto& archive) { archive(step, samples); }
};

struct ReplicaWork {
  ReplicaId id = 0;
  /// Whose state is on its way from another node, or from a checkpoint. A fresh replica takes another's weights.
  std::optional<ReplicaId> awaits{};
  std::vector<Turn> turns{};

  void serialize(auto& archive) { archive(id, awaits, turns); }
};

struct RoundRequest {
  std::uint64_t round = 0;
  /// The step count before and after it.
  Range steps{};
  std::uint64_t epoch = 0;
  /// For the schedule.
  std::uint64_t updates = 0;
  std::uint64_t total_steps = 0;
  /// All that have been changed.
  Hyperparameters changes{};
  bool wants_norms = false;
  /// The model's.
  std::uint64_t model_updates = 0;
  std::vector<double> numbers{};
  /// All nodes, those with replicas first. Each of those has the replicas up to its entry in `ends`.
  /// Both are empty if they are the last round's.
  std::vector<NodeId> nodes{};
  std::vector<std::uint32_t> ends{};
  /// In rising order.
  std::vector<std::uint32_t> fresh{};
  /// The receiver's replicas.
  Range own{};
  std::vector<ReplicaWork> work{};

  void serialize(auto& archive) {
    archive(round, steps, epoch, updates, total_steps, changes, wants_norms, model_updates, numbers, nodes, ends, fresh,
            own, work);
  }
};

/// To the node that keeps a replica's state, which sends ReplicaCopy to that actor.
struct SendReplica {
  std::uint64_t round = 0;
  ReplicaId id = 0;
  NodeId node = 0;
  Role role = Role::model;

  void serialize(auto& archive) { archive(round, id, node, role); }
};

struct ReplicaCopy {
  std::uint64_t round = 0;
  ReplicaId id = 0;
  method::State state{};

  void serialize(auto& archive) { archive(round, id, state); }
};

/// Names a vector that one replica sends to another in a round.
struct SentKey {
  std::uint32_t from = 0;
  std::uint32_t to = 0;
  /// How many it has sent that one before, since messages may overtake each other.
  std::uint64_t number = 0;

  auto operator<=>(const SentKey&) const = default;
  void serialize(auto& archive) { archive(from, to, number); }
};

struct Sent {
  std::uint64_t round = 0;
  SentKey key{};
  method::Vector values{};

  void serialize(auto& archive) { archive(round, key, values); }
};

/// What a replica gave to `gather`.
struct Shared {
  std::uint64_t round = 0;
  std::uint32_t replica = 0;
  method::Vector values{};
  double weight = 0;
  /// Of its last batch, for untrained tensors.
  std::vector<double> statistics{};

  void serialize(auto& archive) { archive(round, replica, values, weight, statistics); }
};

/// A node has had nothing to do for a while. From these, the driver finds a method that would wait for ever.
struct Idle {
  std::uint64_t round = 0;
  /// Counts of Sent, by the other node.
  std::map<NodeId, std::uint64_t> sent{};
  std::map<NodeId, std::uint64_t> received{};
  /// In words: what one of its replicas waits for, if any does.
  std::string waits_for{};
  /// What `combine` has awaited so far, and then whether it has ended.
  std::string calls{};

  void serialize(auto& archive) { archive(round, sent, received, waits_for, calls); }
};

/// A node has computed the next model, and holds it beside the current one.
struct RoundReport {
  std::uint64_t round = 0;
  /// The model, or the state of one of its replicas, is not finite.
  bool has_overflowed = false;
  RoundCost cost{};
  std::map<std::uint64_t, LocalStep> steps{};
  /// The most optimizer steps that one of its replicas took.
  std::uint64_t most_updates = 0;

  // The driver takes these from its own node, so they do not travel.
  ModelState state{};
  bool has_new_weights = false;
  std::uint64_t model_updates = 0;
  std::vector<double> numbers{};

  void serialize(auto& archive) { archive(round, has_overflowed, cost, steps, most_updates); }
};

}  // namespace troupe
