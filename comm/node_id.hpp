#pragma once

#include <cstdint>
#include <string>

namespace troupe {

/// Names a node within a run. Each runtime draws its own at random.
using NodeId = std::uint64_t;

/// A runtime's nodes share these bits of their names, by which MPI's ranks know each other.
constexpr std::uint64_t process_of(NodeId node) { return node >> 16U; }

/// No node's name. A node that joins dials it, and learns the leader's name from the answer.
constexpr NodeId unknown_leader = 0;

/// What an actor does on its node. docs/architecture.md has a picture.
enum class Role : std::uint8_t {
  coordinator,
  node_agent,
  /// Holds the node's copy of the model. Each topology has its own kind.
  model,
  averager,
  trainer,
  feeder,
  listener,
  shard,
  /// Gives one trainer its work, in the topologies whose trainers go at their own pace.
  runner,
};

/// An actor on some node.
struct ActorId {
  Role role = Role::node_agent;
  std::uint32_t index = 0;

  auto operator<=>(const ActorId&) const = default;
  void serialize(auto& archive) { archive(role, index); }
};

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

struct LinkUp {
  NodeId peer = 0;
  /// Where other nodes can dial this one.
  std::string own_address{};
  /// The peer answered a call to `unknown_leader`.
  bool is_leader = false;
  /// From the peer's greeting.
  std::string text{};
};

/// A link broke, fell silent or could not be made.
struct LinkDown {
  NodeId peer = 0;
  std::string cause{};
  LinkFailure failure = LinkFailure::lost;
};

}  // namespace troupe
