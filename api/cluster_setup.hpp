#pragma once

#include "actors/compute/node.hpp"
#include "comm/transport.hpp"

namespace troupe {

/// What a node tells any process that asks.
struct Briefing {
  /// Empty on a node that has joined without asking for it.
  std::string cluster_name{};
  std::string text{};

  void serialize(auto& archive) { archive(cluster_name, text); }
};

/// Where a runtime stands, from its options and its environment.
struct ClusterSetup {
  /// Looks the addresses up, and begins to listen. Throws InputError.
  ClusterSetup(const RuntimeOptions& options, const Log& log);

  /// For this process's node in that run.
  [[nodiscard]] NodeId node_id(std::uint64_t run) const;

  Placement placement;
  Briefing briefing;
  /// Nothing for a process that works alone.
  std::optional<TransportOptions> transport;
  /// Empty on the coordinator.
  std::vector<Endpoint> coordinator;
  NodeRole role = NodeRole::both;
  /// Among the processes that a launcher started, apart from its servers.
  std::uint32_t data_rank = 0;
  std::uint32_t data_ranks = 1;

 private:
  NodeId token_;
};

NodeId random_node_id();

}  // namespace troupe
