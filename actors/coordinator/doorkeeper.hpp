#pragma once

#include "actors/coordinator/ledger.hpp"
#include "actors/coordinator/roll.hpp"
#include "actors/node.hpp"
#include "actors/stage/stage.hpp"
#include "comm/membership.hpp"

namespace troupe {

/// Lets nodes into a run and out of it, whatever the topology.
class Doorkeeper {
 public:
  Doorkeeper(Stage& stage, const Node& node, Ledger& ledger)
      : stage_(stage),
        node_(node),
        ledger_(ledger),
        membership_(static_cast<std::uint64_t>(stage.now().time_since_epoch().count())) {}

  [[nodiscard]] Membership& membership() { return membership_; }
  [[nodiscard]] const Membership& membership() const { return membership_; }
  [[nodiscard]] Roll& roll() { return roll_; }
  [[nodiscard]] const Roll& roll() const { return roll_; }

  /// A newcomer takes part from the next time that the nodes are assembled.
  void consider(NodeId newcomer, const Hello& hello);
  /// Returns whether a round in progress can no longer finish.
  bool handle_loss(NodeId reporter, const LostPeer& lost);

  /// Between rounds: lets those go who asked to, and tells all of any change. Returns whether work can go on.
  /// Ending a run takes no minimum of nodes.
  bool assemble(bool for_the_end = false);
  /// What the run lacks, if it has too few nodes to go on.
  [[nodiscard]] std::optional<std::string> shortage() const;

 private:
  [[nodiscard]] std::optional<std::string> objection_to(NodeId newcomer, const Hello& hello) const;
  void send_away(NodeId node, Stop why);
  void remove(NodeId node, std::string cause_of_loss);

  Stage& stage_;
  const Node& node_;
  Ledger& ledger_;
  Membership membership_;
  Roll roll_;
  bool has_assembled_ = false;
};

}  // namespace troupe
