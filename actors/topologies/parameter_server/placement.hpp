#pragma once

#include "actors/shards/messages.hpp"

namespace troupe {

/// Where each shard's copies should be, so that no server has two more than another. It moves as few of those that
/// are `held` as it can.
Holders place_shards(Holders held, const std::vector<NodeId>& servers, std::uint32_t copies);

/// Spreads the work that one copy of each shard must do.
inline NodeId one_holder(const Holders& holders, std::uint32_t shard) {
  return holders[shard][shard % holders[shard].size()];
}

}  // namespace troupe
