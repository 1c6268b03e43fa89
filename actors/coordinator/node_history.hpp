#pragma once

#include <deque>
#include <map>

#include "actors/runtime/messages.hpp"
#include "core/threads.hpp"

namespace troupe {

/// Which nodes came and went, and where their time went.
class NodeHistory {
 public:
  /// The stays that an earlier coordinator reported. Those of its peers go on.
  void inherit(const std::vector<NodeReport>& reports, const std::vector<Peer>& peers, Time now);
  void arrive(const Peer& peer, std::uint64_t step, Time now);
  void depart(NodeId node, std::uint64_t step, std::string cause_of_loss, Time now);
  void add_times(NodeId node, double compute_seconds, double exchange_seconds);
  /// The same, for times that are of one of the node's trainers.
  void add_trainer_times(NodeId node, double compute_seconds, double exchange_seconds);

  [[nodiscard]] std::vector<NodeReport> reports(Time now) const;
  /// The same, or nothing if the last are recent and nobody has come or gone.
  std::vector<NodeReport> reports_if_due(Time now);

 private:
  struct PresentNode {
    NodeReport report;
    Time since;
    std::uint32_t trainers;

    [[nodiscard]] NodeReport until(Time now) const;
  };

  std::map<NodeId, PresentNode> present_;
  std::deque<NodeReport> gone_;
  std::optional<Time> reported_at_;
};

}  // namespace troupe
