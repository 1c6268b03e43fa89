#pragma once

#include <deque>
#include <map>

#include "comm/letter.hpp"
#include "core/threads.hpp"

namespace troupe {

/// Which nodes came and went, and where their time went.
class Roll {
 public:
  void arrive(const Peer& peer, std::uint64_t step, Time now);
  void depart(NodeId node, std::uint64_t step, std::string cause_of_loss, Time now);
  /// Adds the times, if it is a report of work.
  void note(NodeId sender, const WireMessage& message);

  [[nodiscard]] std::vector<NodeReport> reports(Time now) const;
  /// The same, or nothing if the last are recent and nobody has come or gone.
  std::vector<NodeReport> reports_if_due(Time now);

 private:
  struct Stay {
    NodeReport report;
    Time since;
    std::uint32_t trainers;

    [[nodiscard]] NodeReport until(Time now) const;
  };

  std::map<NodeId, Stay> present_;
  std::deque<NodeReport> gone_;
  std::optional<Time> reported_at_;
};

}  // namespace troupe
