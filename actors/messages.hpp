#pragma once

// What the coordinator and the actors that every topology has say to each other.

#include <array>
#include <variant>

#include "actors/compute/work.hpp"
#include "actors/record.hpp"
#include "actors/runtime/context.hpp"
#include "troupe/listener.hpp"

namespace troupe {

/// Adds those that travel between nodes. They come before a topology's own.
void add_common_messages(Codec& codec);

// Joining and leaving

/// A node asks to join the run.
struct Hello {
  /// From a launcher, or from the last roster.
  std::optional<std::uint32_t> rank{};
  std::uint32_t trainers = 0;
  std::string address{};
  Settings settings{};
  std::array<DataShare, 3> data{};
  /// It can hold parameter shards, or other state that it must pass on before it leaves.
  bool serves = false;
  /// What counts only on the leader, such as the limits. Nothing if the node would not take over.
  std::optional<Settings> leaders_settings{};
  /// Of the record that it holds.
  Position position{};
  /// The silence after which it gives its leader up.
  double patience_seconds = 0;
  /// The leader's own agent adds this: where this link has reached it.
  std::string leaders_address{};

  void serialize(auto& archive) {
    archive(rank, trainers, address, settings, data, serves, leaders_settings, position, patience_seconds);
  }
};

/// A node has all links of the roster, and the state.
struct Ready {
  std::uint64_t generation = 0;

  void serialize(auto& archive) { archive(generation); }
};

/// To the model's actor: copy the state to a node that joins.
struct SendState {
  NodeId to = 0;
  std::uint64_t generation = 0;
};

struct StateCopy {
  std::uint64_t generation = 0;
  ModelState state{};

  void serialize(auto& archive) { archive(generation, state, state.member, state.best_member); }
};

/// From the model's actor on the leader: what the run starts from, or what a committed step has written.
struct NewState {
  ModelState state{};
  /// If the step could not be written. The state then has the old weights, and nothing of the optimizer's.
  std::optional<Stop> failure{};
};

struct LostPeer {
  NodeId peer = 0;
  std::string cause{};
  /// It could not be dialled, which is worse than a link that broke.
  bool unreachable = false;

  void serialize(auto& archive) { archive(peer, cause, unreachable); }
};

/// From a host. The leader cannot leave, so it cancels the run with that reason.
struct LeaveRequest {
  std::string reason{};

  void serialize(auto& archive) { archive(reason); }
};

/// From a host's thread to its node agent, which sends StreamGrew.
struct StreamChanged {};

/// A node's stream has more samples, or has closed.
struct StreamGrew {
  DataShare train{};

  void serialize(auto& archive) { archive(train); }
};

// Averaging. Each round has a number that is never used again, so a message from one that was cancelled is dropped.

/// To the averager: sum the node's terms, as they come, with those of the other nodes, and answer Averaged.
struct Reduce {
  std::uint64_t round = 0;
  Assignment work{};
  /// The first `slices` of them have terms, and each of those sums one slice.
  std::vector<NodeId> nodes{};
  std::uint32_t slices = 0;
  /// The parts of the vector, in the order in which they become complete. The first is the last in memory.
  std::vector<Range> buckets{};
  TaskKind kind = TaskKind::compute;
};

/// One node's terms, cut to the receiver's slice of a bucket. Losses go only with the last bucket's first slice.
struct Contribution {
  std::uint64_t round = 0;
  std::uint32_t bucket = 0;
  std::vector<PartialSum> terms{};

  void serialize(auto& archive) { archive(round, bucket, terms); }
};

struct ReducedSlice {
  std::uint64_t round = 0;
  std::uint32_t bucket = 0;
  std::uint32_t slice = 0;
  PartialSum sum{};

  void serialize(auto& archive) { archive(round, bucket, slice, sum); }
};

/// From the leader: how the averagers of a generation find each other in NCCL.
struct GroupName {
  std::uint64_t generation = 0;
  std::string bytes{};

  void serialize(auto& archive) { archive(generation, bytes); }
};

/// All nodes have reported a round, and it counts. Without `apply`, it was not finite and changes no weights.
struct Commit {
  std::uint64_t round = 0;
  bool apply = true;

  void serialize(auto& archive) { archive(round, apply); }
};

// Evaluating

/// Score some samples, perhaps none, and hash the weights.
struct Evaluate {
  std::uint64_t round = 0;
  Assignment work{};
  bool best_weights = false;
  Hyperparameters hyperparameters{};

  void serialize(auto& archive) { archive(round, work, best_weights, hyperparameters); }
};

struct EvaluationReport {
  std::uint64_t round = 0;
  std::vector<PartialSum> terms{};
  std::uint64_t weights_hash = 0;

  void serialize(auto& archive) { archive(round, terms, weights_hash); }
};

/// The latest weights become the best.
struct KeepBest {};

// Listeners and the host

using Event = std::variant<StartEvent, StepEvent, ValidationEvent, EpochEvent, Result>;

/// An event for listeners. Weights do not travel: another node adds its own copy.
struct Announce {
  Event event{};

  void serialize(auto& archive) { archive(event); }
};

/// A checkpoint that a listener asked for.
struct Save {
  std::function<void(const Checkpoint&)> write{};
  TableSaves tables{};
  /// Members and replicas have many events in a round, which would all save the same. A listener's last one counts.
  std::optional<std::uint32_t> once_for_listener{};
  bool is_of_validation = false;
};

/// What a listener asked for. A deciding one answers every event with this, and a watching one only the last.
struct ListenerReply {
  std::uint32_t listener = 0;
  std::optional<Stop> stop{};
  bool threw = false;
  bool keep_as_best = false;
  Hyperparameters changes{};
  std::vector<Save> saves{};
  ListenerState state{};
  std::uint64_t dropped_events = 0;
  std::map<std::uint32_t, Stop> stopped_members{};
};

/// To a deciding listener: the state that it had at the moment from which the run goes on.
struct RestoreListener {
  ListenerState state{};
};

/// From a process that only watches: it asks for the events, and then says how many it has dealt with.
struct Watch {
  std::uint64_t heard = 0;

  void serialize(auto& archive) { archive(heard); }
};

struct PauseRequest {
  bool paused = true;

  void serialize(auto& archive) { archive(paused); }
};

struct SetRequest {
  std::string name{};
  double value = 0;

  void serialize(auto& archive) { archive(name, value); }
};

/// The run is over for the receiver, which adds its own copy of the weights.
struct Finish {
  Result result{};

  void serialize(auto& archive) { archive(result); }
};

}  // namespace troupe
