#pragma once

// The messages that any actor may send or get.

#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "comm/node_id.hpp"
#include "troupe/result.hpp"

namespace troupe {

struct Peer {
  NodeId id = 0;
  /// For people, as are the trainers' numbers, which run through the whole cluster.
  std::uint32_t rank = 0;
  std::uint32_t first_trainer = 0;
  std::uint32_t trainers = 0;
  std::string address{};
  /// The node that sends it the state, if it needs that.
  std::optional<NodeId> donor{};
  /// It could take over from the leader, and so has a vote.
  bool may_lead = false;

  void serialize(auto& archive) { archive(id, rank, first_trainer, trainers, address, donor, may_lead); }
};

/// Who is in the run. Each node dials those after it, and answers Ready once it has all links and the state.
struct Roster {
  std::uint64_t generation = 0;
  /// The node that runs the coordinator.
  NodeId leader = 0;
  /// The first leader's name. A coordinator that is started again has another, and its terms begin anew.
  NodeId founder = 0;
  /// Each election raises it, so no two leaders have the same.
  std::uint64_t term = 0;
  std::vector<Peer> peers{};

  /// Two nodes could not tell the other's death from a broken link.
  [[nodiscard]] bool allows_takeover() const { return std::ranges::count(peers, true, &Peer::may_lead) >= 3; }
  void serialize(auto& archive) { archive(generation, leader, founder, term, peers); }
};

/// From a host, a listener, or an actor that failed.
struct StopRequest {
  Stop why{};

  void serialize(auto& archive) { archive(why); }
};

/// To the coordinator, in place of a round's report: NCCL failed.
struct BrokenExchange {
  std::uint64_t round = 0;
  std::string cause{};

  void serialize(auto& archive) { archive(round, cause); }
};

/// The node's run is over: answer Retired once none of the host's code is running.
struct Retire {};
struct Retired {};

/// A timer has fired or a task is done: go on, as the actor that is waiting for it.
struct Continuation {
  std::function<void()> run{};
};

}  // namespace troupe
