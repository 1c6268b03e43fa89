#pragma once

// What actors on different nodes say to each other. docs/architecture.md shows the order.

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "comm/node_id.hpp"
#include "core/range.hpp"
#include "core/state.hpp"
#include "troupe/averaging.hpp"
#include "troupe/listener.hpp"

namespace troupe {

enum class Role : std::uint8_t { coordinator, member, replica, averager, trainer, feeder, listener, shard, coach };

/// An actor on some node.
struct ActorId {
  Role role = Role::member;
  std::uint32_t index = 0;

  auto operator<=>(const ActorId&) const = default;
  void serialize(auto& archive) { archive(role, index); }
};

enum class Split : std::uint8_t { train, validation, test };

// Joining

/// What a node has of one split.
struct Holding {
  /// Tells this node's local data from the others'.
  std::uint64_t key = 0;
  /// A stream's grows, and starts above 0 if an earlier run used it.
  Range samples{};
  bool complete = true;

  void serialize(auto& archive) { archive(key, samples, complete); }
};

struct Hello {
  /// From a launcher, if there is one.
  std::optional<std::uint32_t> rank{};
  std::uint32_t trainers = 0;
  std::string address{};
  Settings settings{};
  std::array<Holding, 3> data{};
  /// It can hold parameter shards, or the states of a population.
  bool serves = false;

  void serialize(auto& archive) { archive(rank, trainers, address, settings, data, serves); }
};

struct Peer {
  NodeId id = 0;
  /// For people, as are the trainers' numbers, which run through the whole cluster.
  std::uint32_t rank = 0;
  std::uint32_t first_trainer = 0;
  std::uint32_t trainers = 0;
  std::string address{};
  /// The node that sends it the state, if it needs that.
  std::optional<NodeId> donor{};

  void serialize(auto& archive) { archive(id, rank, first_trainer, trainers, address, donor); }
};

/// Who is in the run. Each node dials those after it, and answers Ready once it has all links and the state.
struct Roster {
  std::uint64_t generation = 0;
  std::vector<Peer> peers{};

  void serialize(auto& archive) { archive(generation, peers); }
};

struct Ready {
  std::uint64_t generation = 0;

  void serialize(auto& archive) { archive(generation); }
};

struct StateCopy {
  std::uint64_t generation = 0;
  ModelState state{};

  void serialize(auto& archive) { archive(generation, state); }
};

struct LostPeer {
  NodeId peer = 0;
  std::string cause{};
  /// It could not be dialled, which is worse than a link that broke.
  bool unreachable = false;

  void serialize(auto& archive) { archive(peer, cause, unreachable); }
};

struct LeaveRequest {};

/// A stream has grown or closed.
struct Supply {
  Holding train{};

  void serialize(auto& archive) { archive(train); }
};

// Rounds. Each has a number that is never used again, so a message from one that was given up is dropped.

/// A node's work in a round: `samples` are cut evenly into the portions `cut`, and it computes `mine` of those.
/// With no cut, each portion has all the samples.
struct Assignment {
  Split split = Split::train;
  std::uint64_t step = 0;
  std::uint64_t epoch = 0;
  /// Positions in the epoch's order.
  Range samples{};
  Range cut{};
  Range mine{};
  /// Of the whole round, on all nodes.
  std::uint64_t portions = 0;
  /// In place of the job's, for a member of a population.
  std::optional<std::uint64_t> members_seed{};

  bool operator==(const Assignment&) const = default;
  void serialize(auto& archive) { archive(split, step, epoch, samples, cut, mine, portions, members_seed); }
};

struct Step {
  std::uint64_t round = 0;
  Assignment work{};
  /// The steps that will probably follow, for the feeders to prepare.
  std::vector<Assignment> next{};
  /// The first `slices` of them have portions, and each of those reduces one slice.
  std::vector<NodeId> nodes{};
  std::uint32_t slices = 0;
  std::uint64_t update_count = 0;
  double lr = 0;
  double weight_decay = 0;
  Hyperparameters hyperparameters{};
  bool wants_norms = false;

  void serialize(auto& archive) {
    archive(round, work, next, nodes, slices, update_count, lr, weight_decay, hyperparameters, wants_norms);
  }
};

/// The sum over some portions that form a subtree of the round's tree.
struct Term {
  Range portions{};
  Floats gradient{};
  Tally training{};
  Tally scoring{};
  /// What the gradient counts as rounded to. It is stored so only if it is packed.
  Compression rounding = Compression::none;
  bool is_packed = false;

  void serialize(auto& archive) { archive(portions, gradient, training, scoring, rounding, is_packed); }
};

/// One node's terms, cut to the receiver's slice of a bucket. Tallies go only with the last bucket's first slice.
struct Contribution {
  std::uint64_t round = 0;
  std::uint32_t bucket = 0;
  std::vector<Term> terms{};

  void serialize(auto& archive) { archive(round, bucket, terms); }
};

struct ReducedSlice {
  std::uint64_t round = 0;
  std::uint32_t bucket = 0;
  std::uint32_t slice = 0;
  Term sum{};

  void serialize(auto& archive) { archive(round, bucket, slice, sum); }
};

/// From the coordinator's node: how the averagers of a generation find each other in NCCL.
struct GroupName {
  std::uint64_t generation = 0;
  std::string bytes{};

  void serialize(auto& archive) { archive(generation, bytes); }
};

/// In place of a StepReport: NCCL failed.
struct BrokenExchange {
  std::uint64_t round = 0;
  std::string cause{};

  void serialize(auto& archive) { archive(round, cause); }
};

/// A node has computed the next state, and holds it beside the current one.
struct StepReport {
  std::uint64_t round = 0;
  std::optional<NonFinite> fault{};
  double compute_seconds = 0;
  double exchange_seconds = 0;
  /// What one portion took; 0 if the node had none.
  double portion_seconds = 0;
  std::uint64_t bytes_sent = 0;

  /// What the node scored of a stream, if the averagers have not summed that.
  Tally own_scoring{};

  // The coordinator takes these from its own node, so they do not travel.
  Tally training{};
  Tally scoring{};
  std::map<std::string, double> norms{};
  ModelState state{};

  /// Makes the times and bytes the cluster's. The slowest node waited for nobody, so its exchange is the exchange
  /// itself.
  void take_in(const StepReport& other) {
    compute_seconds = std::max(compute_seconds, other.compute_seconds);
    exchange_seconds = std::min(exchange_seconds, other.exchange_seconds);
    bytes_sent = std::max(bytes_sent, other.bytes_sent);
  }
  void serialize(auto& archive) {
    archive(round, fault, compute_seconds, exchange_seconds, portion_seconds, bytes_sent, own_scoring);
  }
};

/// All nodes have reported: the step counts.
struct Commit {
  std::uint64_t round = 0;
  bool apply = true;

  void serialize(auto& archive) { archive(round, apply); }
};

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
  std::vector<Term> terms{};
  std::uint64_t weights_hash = 0;

  void serialize(auto& archive) { archive(round, terms, weights_hash); }
};

struct KeepBest {};

// Control

using Event = std::variant<StartEvent, StepEvent, ValidationEvent, EpochEvent, Result>;

/// An event for the listeners of another node, which adds its own copy of the weights.
struct Announce {
  Event event{};

  void serialize(auto& archive) { archive(event); }
};

/// From a process that only watches: it asks for the events, and then says how many it has dealt with.
struct Watch {
  std::uint64_t heard = 0;

  void serialize(auto& archive) { archive(heard); }
};

/// From a host, a listener, or an actor that failed.
struct StopRequest {
  Stop why{};

  void serialize(auto& archive) { archive(why); }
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
