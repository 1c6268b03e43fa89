#pragma once

// Which batches a round has, and which replica gets each. For data that every node holds, that follows from the job
// and the step alone.

#include "actors/topologies/local/topology.hpp"

namespace troupe {

/// Each is reported to the driver at the round's end.
constexpr std::uint64_t most_steps_in_a_round = 1'000'000;

struct RoundPlan {
  /// The step count before and after it.
  Range steps{};
  /// By replica. Each node's are consecutive.
  std::vector<ReplicaWork> work{};
  std::vector<NodeId> nodes{};
  DataPosition after{};
};

/// The next round, or else one without batches. It ends early with an epoch, and wherever the job validates, changes
/// or stops. It has no batches either if nothing is left of the nodes' local data.
RoundPlan plan_round(Coordinator& run, const CheckedMethod& method, bool has_batches);

}  // namespace troupe
