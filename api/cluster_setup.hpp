#pragma once

#include "actors/node.hpp"
#include "comm/network.hpp"

namespace troupe {

/// Where a runtime stands, from its options and its environment.
struct ClusterSetup {
  /// Looks the addresses up, and begins to listen. Throws InputError.
  ClusterSetup(const RuntimeOptions& options, const Log& log);

  Placement placement;
  /// Nothing for a process that works alone.
  std::optional<NetworkOptions> network;
  /// Empty on the coordinator.
  std::vector<Endpoint> coordinator;
  /// The processes that a launcher started.
  std::uint32_t launched = 1;
};

}  // namespace troupe
