#pragma once

#include "comm/shard_messages.hpp"

namespace troupe {

/// Where each shard's copies should be, so that no server has two more than another. It moves as few of those that
/// are `held` as it can.
Holders place_shards(Holders held, const std::vector<NodeId>& servers, std::uint32_t copies);

}  // namespace troupe
