#pragma once

// What lets another node take over from the leader. docs/architecture.md describes the protocol.

#include <set>

#include "actors/job/checked_job.hpp"
#include "actors/runtime/messages.hpp"

namespace troupe {

/// Orders records, as in Raft: the later term wins, and within a term the higher index.
struct Position {
  std::uint64_t term = 0;
  /// From 1.
  std::uint64_t index = 0;

  auto operator<=>(const Position&) const = default;
  void serialize(auto& archive) { archive(term, index); }
};

/// The nodes whose answers count: one set or, while that is being replaced, the old and the new. A decision then
/// needs both. The leader alone is the set when no other node could go on.
using Voters = std::vector<std::set<NodeId>>;

/// The part of a record that changes only with the membership.
struct Cluster {
  NodeId founder = 0;
  Voters voters{};
  /// Also of those that have gone since they were made voters.
  std::map<NodeId, std::string> addresses{};
  /// The leader comes first.
  std::vector<Peer> peers{};
  /// Each peer's training data.
  std::vector<DataShare> data{};
  /// Of all stays in the run so far.
  std::vector<NodeReport> history{};
  /// These are the first coordinator's.
  Settings saved_settings{};
  std::uint32_t min_nodes = 1;

  void serialize(auto& archive) {
    archive(founder, voters, addresses, peers, data, history, saved_settings, min_nodes);
  }
};

/// From the coordinator to each node's model, between rounds: all that a successor needs, beside that model's state.
/// It has no tensors, so it keeps its place among the commits.
struct Record {
  Position position{};
  std::uint64_t generation = 0;
  /// On the leader's clock, to be sent back.
  std::int64_t sent_at = 0;
  /// Only if it has changed.
  std::optional<Cluster> cluster{};
  /// They replace the receiver's that come after that step, or all of them.
  std::vector<Evaluation> evaluations{};
  std::optional<std::uint64_t> evaluations_after{};
  /// The rest, which only a coordinator reads.
  std::string body{};

  void serialize(auto& archive) {
    archive(position, generation, sent_at, cluster, evaluations, evaluations_after, body);
  }
};

/// From a node's model to its agent: a record, with the state that belongs to it.
struct HeldRecord {
  Record record{};
  ModelState state{};
  /// Run as the model's actor, it takes that back to this moment.
  std::function<void()> restore{};
};

/// From the coordinator to a node agent, when there has been no record for a while.
struct Ping {
  std::int64_t sent_at = 0;

  void serialize(auto& archive) { archive(sent_at); }
};

/// Answers a Record or a Ping.
struct Acknowledgement {
  /// The highest that the node has voted in or followed. A leader with a lower one steps down.
  std::uint64_t term = 0;
  /// Of the record that it holds.
  Position position{};
  std::int64_t sent_at = 0;

  void serialize(auto& archive) { archive(term, position, sent_at); }
};

/// A trial changes nothing. It comes first, so that a node which is cut off does not raise its term in vain.
struct VoteRequest {
  NodeId founder = 0;
  std::uint64_t term = 0;
  Position position{};
  bool is_trial = false;

  void serialize(auto& archive) { archive(founder, term, position, is_trial); }
};

struct Vote {
  /// The request's if it is granted, and otherwise the voter's own.
  std::uint64_t term = 0;
  bool is_trial = false;
  bool is_granted = false;

  void serialize(auto& archive) { archive(term, is_trial, is_granted); }
};

/// The sender leads. The receiver joins it, unless it has a leader that is no older.
struct Elected {
  NodeId founder = 0;
  std::uint64_t term = 0;
  /// A hash of the job's settings, for a coordinator that has been started again.
  std::uint64_t job = 0;

  void serialize(auto& archive) { archive(founder, term, job); }
};

/// From the coordinator to its own agent, and from there to the other nodes: it no longer leads.
struct SteppedDown {
  std::string cause{};
  /// Why the run was ending, if it was aborted. The leader's node then ends too.
  std::optional<Stop> abort{};
  /// The node that it gave way to, if any.
  NodeId successor = unknown_leader;

  void serialize(auto& archive) { archive(cause); }
};

/// From a successor to a coordinator that was started again and is still waiting for nodes: step down, and join.
struct GiveWay {
  NodeId successor = 0;
};

}  // namespace troupe
