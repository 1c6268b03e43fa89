#pragma once

#include "actors/compute/node.hpp"
#include "actors/coordinator/node_history.hpp"
#include "actors/coordinator/node_list.hpp"
#include "actors/coordinator/progress_tracker.hpp"
#include "actors/runtime/context.hpp"

namespace troupe {

/// Lets nodes into a run and out of it, whatever the topology.
class Membership {
 public:
  Membership(ActorContext& context, const Node& node, ProgressTracker& tracker)
      : context_(context),
        node_(node),
        tracker_(tracker),
        nodes_(context.node(), static_cast<std::uint64_t>(context.now().time_since_epoch().count())) {}

  [[nodiscard]] NodeList& nodes() { return nodes_; }
  [[nodiscard]] const NodeList& nodes() const { return nodes_; }
  [[nodiscard]] NodeHistory& history() { return history_; }
  [[nodiscard]] const NodeHistory& history() const { return history_; }

  [[nodiscard]] const Roster& roster() const { return roster_; }

  /// For a record.
  [[nodiscard]] Cluster cluster(const Voters& voters);
  /// Goes on from an earlier leader's record. Its nodes are still to say Hello.
  void inherit(const Record& record, std::uint64_t first_generation);
  /// Apart from that leader.
  [[nodiscard]] bool awaits_earlier_nodes();
  void give_up_earlier_nodes();

  /// A newcomer takes part from the next time that the nodes are assembled.
  void consider(NodeId newcomer, const Hello& hello);
  /// Returns whether a round in progress can no longer finish.
  bool handle_loss(NodeId reporter, const LostPeer& lost);

  /// Between rounds: lets those go who asked to, and tells all of any change. Returns whether work can go on.
  /// Ending a run takes no minimum of nodes.
  bool assemble(bool for_the_end = false);
  /// Whether `assemble` has something to do.
  [[nodiscard]] bool has_changed() const;
  /// What the run lacks, if it has too few nodes to go on.
  [[nodiscard]] std::optional<std::string> shortage() const;

 private:
  [[nodiscard]] std::optional<std::string> objection_to(NodeId newcomer, const Hello& hello) const;
  [[nodiscard]] bool may_lead(const Hello& hello) const;
  void send_away(NodeId node, Stop why);
  void remove(NodeId node, std::string cause_of_loss);

  ActorContext& context_;
  const Node& node_;
  ProgressTracker& tracker_;
  NodeList nodes_;
  NodeHistory history_;
  Roster roster_;
  NodeId founder_ = context_.node();
  std::uint32_t min_nodes_ = node_.placement.min_nodes;
  bool has_assembled_ = false;
  /// Of the last record's voters.
  std::map<NodeId, std::string> addresses_;
  /// Of the record that it has taken over from. The position counts only until the first roster.
  Cluster earlier_;
  std::optional<Position> earlier_position_;
};

}  // namespace troupe
