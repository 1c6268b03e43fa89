#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "comm/fabric.hpp"
#include "comm/link.hpp"
#include "comm/node_id.hpp"
#include "comm/socket.hpp"
#include "comm/tls.hpp"
#include "core/threads.hpp"

namespace troupe {

/// Added to a run's number, it makes a call that only asks for the run's `starting_notes`.
inline constexpr std::uint64_t asks_for_notes = std::uint64_t{1} << 63U;

/// One run's end of the network. Its functions are called on the network's thread.
struct Port {
  std::uint64_t run = 0;
  NodeId node = 0;
  /// It takes the calls to `unknown_leader`.
  bool leads = false;
  Link::Limits limits{};
  FloatPool pool{};
  std::function<void(const LinkUp&)> on_up{};
  /// If it throws, the link goes down.
  std::function<void(NodeId peer, const Payload& payload)> on_payload{};
  std::function<void(const LinkDown&)> on_down{};
  /// What a node that is about to join is told of the weights that the run starts from.
  std::string starting_notes{};
  /// Where it sends those calls if it does not take them. Empty while no leader is known.
  std::string leader_address{};
};

struct TransportOptions {
  /// Without one, the node listens on a free port of the interface that its first dial goes through.
  Descriptor listener{};
  /// Where others reach this node, if not at its listener. Port 0 means the listener's.
  std::string advertised{};
  std::optional<Tls> tls{};
  /// For a call to run 0. It is replaced by what such a call of this node is told.
  std::string briefing{};
  Seconds failure_timeout{10};
  /// Only processes of this user, on this machine, may be at the other end of a connection.
  bool is_private = false;
  /// Names the launch that this process is a rank of, if any. A rank joins only the coordinator of its own launch.
  std::string launch{};
  /// The coordinator is at one of several ports, and the others may be anyone's. So a refusal is not final.
  bool searches_ports = false;
  /// A socket on which the launcher says that a rank has ended: the coordinator's or, to the coordinator, another.
  /// A node that takes over sends its `rank` there.
  Descriptor launcher{};
  std::uint32_t rank = 0;
  /// Carries the tensors between its ranks. Null if only links do.
  std::shared_ptr<Fabric> fabric{};
};

/// A runtime's connections, served by one thread. Each run has links of its own. No call waits.
class Transport {
 public:
  Transport(TransportOptions options, const ThreadStarter& threads, Log log);
  /// Gives what is queued a short time to leave.
  ~Transport();

  void open(Port port);
  /// Hangs up all the run's links. Nodes that call later are told the reason.
  void close(std::uint64_t run, std::string reason);

  /// Changes the port's `leads` and `leader_address`.
  void set_leader(std::uint64_t run, bool leads, std::string address);

  /// For `unknown_leader`, tries the endpoints in turn, and those that they refer it to, until `patience` runs out.
  /// Another node is called again only if it answered. Does nothing if the peer is linked or being called.
  void dial(std::uint64_t run, NodeId peer, std::vector<Endpoint> endpoints, Seconds patience);
  /// Does nothing if there is no link.
  void send(std::uint64_t run, NodeId peer, Payload payload);
  /// Sends what is queued, then closes the link, or gives up dialling.
  void hang_up(std::uint64_t run, NodeId peer);

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace troupe
