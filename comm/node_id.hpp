#pragma once

#include <cstdint>

namespace troupe {

/// Names a node within a run. All but the coordinator draw theirs at random.
using NodeId = std::uint64_t;

constexpr NodeId coordinator_node = 0;

}  // namespace troupe
