#pragma once

#include <deque>
#include <map>
#include <memory>

#include "actors/messages.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe::test {

class SimulatedNode;

struct Traffic {
  double messages = 0;
  double tensor_bytes = 0;
  double other_bytes = 0;
};

/// A cluster of the production actors on one thread, with a clock, a network and faults that follow from a seed.
/// It keeps only the promises of `ActorContext`, and reorders and delays whatever else it can.
class World {
 public:
  static constexpr Seconds failure_timeout{1};
  static constexpr Seconds rejoin_timeout{20};

  explicit World(std::uint64_t seed);
  ~World();

  Random& random() { return random_; }
  [[nodiscard]] Time now() const { return now_; }
  void schedule(Seconds wait, std::function<void()> action);
  /// Until nothing is left to happen. Returns false if that takes more than an hour of simulated time.
  bool run();
  /// Differs between two runs unless the same things happened at the same times.
  [[nodiscard]] std::uint64_t trace() const { return trace_; }

  /// `slowness` multiplies the time that its tasks take.
  NodeId add_node(const Job& job, Placement placement, bool coordinates, double slowness = 1);
  /// The last node that was added as the coordinator, or has taken over.
  [[nodiscard]] NodeId leader() const { return leader_; }
  /// The nodes that have neither crashed nor finished. The leader comes first.
  [[nodiscard]] std::vector<NodeId> running() const;
  [[nodiscard]] const std::optional<Result>& result_of(NodeId node) const;
  /// Whether the node has not crashed, and thinks or thought at its end that it leads.
  [[nodiscard]] bool leads(NodeId node) const;
  [[nodiscard]] std::uint64_t term_of(NodeId node) const;
  [[nodiscard]] const Codec& codec_of(NodeId node) const;
  [[nodiscard]] Traffic sent_by(NodeId node) const;

  void crash(NodeId node);
  void freeze(NodeId node, Seconds duration);
  void partition(NodeId one, NodeId other, Seconds duration);
  /// A partition that `noticing` sees at once, as a connection that was reset.
  void reset(NodeId noticing, NodeId other, Seconds duration);
  void deliver(NodeId node, ActorId to, Envelope envelope);
  void ask_to_leave(NodeId node);
  void cancel();
  void pause_for(Seconds duration);
  /// For nodes that are added later: they join through this one, and not through the coordinator.
  void join_through(NodeId node) { entrance_ = node; }

 private:
  friend class SimulatedNode;
  struct Wire;
  using Pair = std::pair<NodeId, NodeId>;

  /// Mostly short, and now and then a hundred times longer.
  Seconds jitter(double typical);
  [[nodiscard]] Time blocked_until(NodeId from, NodeId to) const;
  /// A node that leads and that `from` can reach, at one of the addresses that it tries or where those refer it.
  [[nodiscard]] NodeId leader_found_by(const SimulatedNode& from);
  void dial(const std::shared_ptr<SimulatedNode>& from, NodeId dialled, Time give_up_at);
  void transmit(const std::shared_ptr<Wire>& wire, std::optional<Payload> payload);
  void pump(const std::shared_ptr<Wire>& wire);
  void time_out_links(NodeId one, std::optional<NodeId> other, Seconds silence);

  Random random_;
  NodeId leader_ = unknown_leader;
  /// The node at the first coordinator's address.
  NodeId founder_ = unknown_leader;
  NodeId entrance_ = unknown_leader;
  Time now_;
  std::uint64_t trace_ = 0;
  std::multimap<Time, std::function<void()>> agenda_;
  std::map<NodeId, std::shared_ptr<SimulatedNode>> nodes_;
  std::map<Pair, Time> cut_until_;
};

}  // namespace troupe::test
