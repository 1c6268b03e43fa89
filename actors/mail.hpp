#pragma once

// What actors within one process say to each other. Tensors and batches pass as handles.

#include <functional>
#include <memory>
#include <variant>

#include "comm/letter.hpp"
#include "storage/progress.hpp"

namespace troupe {

class Communicator;
class StagedBatch;

/// The samples of one portion.
struct Portion {
  Split split = Split::train;
  std::uint64_t epoch = 0;
  Range samples{};
  /// For errors.
  std::uint64_t step = 0;
  std::optional<std::uint64_t> members_seed{};

  bool operator==(const Portion&) const = default;
};

/// To a feeder, which answers Fed and then prepares the upcoming portions.
struct Fetch {
  std::uint64_t ticket = 0;
  Portion portion{};
  std::vector<Portion> upcoming{};
  /// A batch that the trainer is done with.
  std::shared_ptr<Batch> spent{};
};

struct Fed {
  std::uint64_t ticket = 0;
  std::shared_ptr<Batch> batch{};
  /// For a trainer with a card.
  std::shared_ptr<StagedBatch> staged{};
};

/// To a trainer, which answers Computed. It replaces any earlier work.
struct Work {
  std::uint64_t round = 0;
  Assignment now{};
  std::vector<Assignment> next{};
  Floats weights{};
  Hyperparameters hyperparameters{};
  /// The trainer's number in the cluster.
  std::uint32_t trainer = 0;
  /// Without it, the trainer runs ahead: it keeps the result, in case the same work is asked for.
  std::optional<ActorId> reply_to{};
  /// Of the tables.
  bool best_rows = false;
  /// The trainer sends Advanced as the buckets of its last portion become complete.
  bool reports_buckets = false;
};

/// The terms that a trainer will answer with, of which so many buckets are complete. Their tallies are not.
struct Advanced {
  std::uint64_t round = 0;
  std::uint32_t local_trainer = 0;
  std::vector<Term> terms{};
  std::size_t buckets = 0;
};

struct Computed {
  std::uint64_t round = 0;
  /// Its number in the cluster, and on this node.
  std::uint32_t trainer = 0;
  std::uint32_t local_trainer = 0;
  /// A card may still be computing them, and then nobody has timed it.
  std::vector<Term> terms{};
  double seconds = 0;
};

/// Terms that add up to one range of the gradient.
struct Segment {
  Range range{};
  std::vector<Term> terms{};
};

/// From the averager: a step's gradient. The last additions are left to the optimizer's pass, which saves one.
struct Averaged {
  std::uint64_t round = 0;
  std::vector<Segment> segments{};
  Tally training{};
  Tally scoring{};
  /// This node's own parts, to find who is to blame for a non-finite sum.
  std::vector<Computed> parts{};
  double exchange_seconds = 0;
  std::uint64_t bytes_sent = 0;

  // NCCL sums only what is on the cards, and may not have finished.
  Tally own_scoring{};
  /// By card.
  std::vector<std::shared_ptr<Communicator>> group{};
};

/// From the replica on the coordinator's node.
struct FirstState {
  ModelState state{};
};

/// To a replica: copy the state to another node.
struct Donate {
  NodeId to = 0;
  std::uint64_t generation = 0;
};

struct Save {
  std::function<void(const Checkpoint&)> write{};
  TableSaves tables{};
  /// Members and replicas have many events in a round, which would all save the same. A listener's last one counts.
  std::optional<std::uint32_t> once_for_listener{};
  bool is_of_validation = false;
};

/// What a listener asked for. A deciding one answers every event with this, and a watching one only the last.
struct Verdict {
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

/// From a vault to a coach, which answers LegReport. It replaces any earlier one, and without a leg it is a rest.
struct Coaching {
  std::optional<Leg> leg{};
  MemberState from{};
};

struct LinkUp {
  NodeId peer = 0;
  std::string own_address{};
};

struct LinkDown {
  NodeId peer = 0;
  std::string cause{};
  LinkFailure failure = LinkFailure::lost;
};

struct StreamChanged {};

/// From a host's thread to its node's reader, which lets go of `answer` uncalled if there is none to be had.
struct Query {
  Pull pull{};
  std::function<void(Pulled)> answer{};
};

/// The node's run is over: answer Retired once none of the host's code is running.
struct Retire {};
struct Retired {};

/// A timer has fired or a task is done: go on, as the actor that is waiting for it.
struct Continuation {
  std::function<void()> run{};
};

using LocalVariant =
    std::variant<Fetch, Fed, Work, Advanced, Computed, Averaged, FirstState, Donate, Verdict, RestoreListener, LinkUp,
                 LinkDown, StreamChanged, Query, Coaching, Retire, Retired, Continuation>;

/// As with WireMessage, one source file compiles these members.
struct LocalMessage : LocalVariant {
  using LocalVariant::variant;
  LocalMessage(const LocalMessage& other);
  LocalMessage(LocalMessage&& other) noexcept;
  LocalMessage& operator=(LocalMessage&& other) noexcept;
  ~LocalMessage();
};

struct Envelope {
  NodeId from = 0;
  std::variant<WireMessage, LocalMessage> message;
};

}  // namespace troupe
