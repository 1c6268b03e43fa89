#pragma once

#include "actors/compute/node.hpp"
#include "actors/runtime/live_context.hpp"
#include "troupe/runtime.hpp"

namespace troupe {

/// What a host's handle keeps. It may outlive the runtime.
struct Run::State {
  std::shared_ptr<LiveContext> context;
  std::shared_ptr<SnapshotStore> snapshots;
  Hyperparameters hyperparameters;
};

/// Passes a host's request to the node's agent.
inline void request(LiveContext& context, std::any message) {
  context.post({Role::node_agent}, {context.node(), std::move(message)});
}

}  // namespace troupe
