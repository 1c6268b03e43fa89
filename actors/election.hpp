#pragma once

#include "actors/record.hpp"
#include "actors/runtime/context.hpp"

namespace troupe {

/// A node's part in choosing a leader, by Raft's rules: one vote in each term, and only for a candidate whose record is
/// no older than the voter's. Nothing is kept on disk, since a node that starts again has another name.
class Election {
 public:
  explicit Election(ActorContext& context)
      : context_(context), founder_(context.leads() ? context.node() : unknown_leader) {}

  [[nodiscard]] NodeId founder() const { return founder_; }
  /// The highest that this node has voted in or followed.
  [[nodiscard]] std::uint64_t term() const { return term_; }
  /// With the whole cluster and all evaluations. Its position is 0 if there is none.
  [[nodiscard]] const HeldRecord& held() const { return held_; }
  [[nodiscard]] Position position() const { return held_.record.position; }

  void follow(const Roster& roster);
  /// A generation's records must come without a gap. One from before the node's last vote is refused.
  void keep(HeldRecord next);
  /// Lets go of the state, when the node's run ends.
  void forget() { held_ = {}; }

  /// Whether the record lets this node lead.
  [[nodiscard]] bool may_stand() const;
  /// Begins with a trial. The votes that it asks for replace any that it was waiting for.
  void stand();
  /// For a node that has no leader.
  [[nodiscard]] Vote answer(NodeId candidate, const VoteRequest& request);
  /// Returns whether this node has now won.
  bool count(NodeId voter, const Vote& vote);
  void withdraw() { request_.reset(); }
  /// Why no leader could be chosen, if this node can reach only those.
  [[nodiscard]] std::string shortage(const std::function<bool(NodeId)>& is_reached) const;

 private:
  void ask(bool is_trial);
  [[nodiscard]] const Voters& voters() const { return held_.record.cluster.value().voters; }

  ActorContext& context_;
  NodeId founder_;
  std::uint64_t term_ = 0;
  /// In that term.
  NodeId voted_for_ = unknown_leader;
  HeldRecord held_;
  std::optional<VoteRequest> request_;
  std::set<NodeId> votes_;
};

}  // namespace troupe
