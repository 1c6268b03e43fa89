#pragma once

#include <asio/io_context.hpp>
#include <asio/steady_timer.hpp>
#include <deque>
#include <map>
#include <set>

#include "comm/fabric.hpp"
#include "comm/link.hpp"
#include "comm/node_id.hpp"
#include "core/threads.hpp"

namespace troupe {

/// Takes the tensors of links between two ranks over the fabric. The rest of each payload stays on its link, so
/// payloads keep their order, and the link alone says when a node is lost. It is used only on the thread that runs
/// `io`.
class FabricRouter {
 public:
  /// One link's use of the fabric. Once it is destroyed, what is still on its way is thrown away.
  struct Route {
    int rank = 0;
    Link::Limits limits{};
    FloatPool pool{};
    /// If it throws, the route fails.
    std::function<void(const Payload&)> deliver{};
    std::function<void(const std::string& cause)> fail{};
    /// The ids of the payloads whose tensors are arriving, in their order.
    std::deque<std::uint64_t> arriving{};
  };

  FabricRouter(asio::io_context& io, std::shared_ptr<Fabric> fabric);

  /// Nothing unless both nodes are ranks. A node of any other process uses only its links.
  [[nodiscard]] std::optional<int> rank_of(NodeId peer, NodeId own) const;
  /// Returns what goes on the link in the payload's place.
  Payload send(const std::shared_ptr<Route>& route, Payload payload);
  /// Takes what came on the link. Throws Error if the other end misuses it.
  void receive(const std::shared_ptr<Route>& route, const Payload& from_link);
  /// Gives up what is on its way, so that `io` has no more work.
  void close();

 private:
  struct Transfer {
    std::weak_ptr<Route> route;
    std::size_t pieces_left = 0;
    /// Of one that is sent: its rank and tag, which no other may have until it has been received.
    std::optional<std::pair<int, int>> address{};
    Payload payload{};
  };

  void begin(Transfer transfer, const std::vector<Floats>& tensors, int rank, int tag);
  void poll_after(Seconds wait);
  void poll();
  void finish_piece(const Fabric::Ended& piece);
  void deliver_in_order(Route& route);

  asio::io_context& io_;
  std::shared_ptr<Fabric> fabric_;
  std::map<std::uint64_t, int> ranks_;
  std::map<std::uint64_t, Transfer> transfers_;
  std::set<std::pair<int, int>> addresses_;
  std::uint64_t last_id_ = 0;
  int last_tag_ = 0;
  std::size_t pieces_out_ = 0;
  Time last_progress_;
  asio::steady_timer timer_{io_};
  bool will_poll_ = false;
  bool is_closed_ = false;
};

}  // namespace troupe
