#pragma once

#include <cstdint>

namespace troupe {

/// Names a node within a run. All but the coordinator draw theirs at random.
using NodeId = std::uint64_t;

constexpr NodeId coordinator_node = 0;

/// Why there is no link to a node.
enum class LinkFailure : std::uint8_t {
  lost,
  /// Nobody answered in time.
  unreachable,
  /// The other end will not have this node as it is set up.
  refused,
  /// The run has ended there.
  over,
};

}  // namespace troupe
