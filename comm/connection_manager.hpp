#pragma once

#include <asio/posix/stream_descriptor.hpp>
#include <asio/steady_timer.hpp>
#include <list>
#include <map>

#include "comm/admission.hpp"
#include "comm/fabric_router.hpp"
#include "comm/greeting.hpp"
#include "comm/transport.hpp"
#include "troupe/error.hpp"

namespace troupe {

/// The state of all a runtime's connections: dials, greetings, heartbeats and deadlines. It is used only on the thread
/// that runs `io`.
class ConnectionManager {
 public:
  ConnectionManager(asio::io_context& io, TransportOptions options, Log log);
  ConnectionManager(const ConnectionManager&) = delete;
  ConnectionManager& operator=(const ConnectionManager&) = delete;
  ~ConnectionManager();

  void open(Port port);
  void close(std::uint64_t run, const std::string& reason);
  /// Once what is queued has left, or a short time has passed, `io` has no more work.
  void close_all();
  void set_leader(std::uint64_t run, bool leads, const std::string& address);
  void dial(std::uint64_t run, NodeId peer, std::vector<Endpoint> endpoints, Seconds patience);
  void send(std::uint64_t run, NodeId peer, Payload payload);
  void hang_up(std::uint64_t run, NodeId peer);

 private:
  static constexpr Seconds greeting_timeout{5};

  static bool is_input_error(const std::exception& error) { return dynamic_cast<const InputError*>(&error) != nullptr; }

  struct Dial {
    std::uint64_t run;
    NodeId peer;
    std::vector<Endpoint> endpoints;
    Time give_up_at;
    Time try_at;
    std::size_t tries = 0;
    /// The latest, while the search for the coordinator's port goes on.
    std::string refusal{};
    /// The latest try was welcomed. If it failed all the same, the peer hung up before its user was checked.
    bool was_welcomed = false;
    /// Where the latest node that answered said that the leader is. It is tried once, before the next of `endpoints`.
    std::optional<Endpoint> referral{};

    [[nodiscard]] const Endpoint& endpoint() const {
      return referral ? *referral : endpoints[tries % endpoints.size()];
    }
  };

  enum class Phase : std::uint8_t { greeting, open, closing, closed };

  struct Connection {
    Time deadline;
    std::shared_ptr<Channel> channel{};
    /// Set on the calling side until the answer comes.
    std::optional<Dial> dial{};
    /// On the answering side, the caller's host.
    std::string caller{};
    Phase phase = Phase::greeting;
    std::uint64_t run = 0;
    NodeId peer = 0;
    Seconds heartbeat_period{};
    Time heartbeat_at = Time::max();
    /// Null unless its tensors go over the fabric.
    std::shared_ptr<FabricRouter::Route> route{};
  };

  Connection* find_open(std::uint64_t run, NodeId peer);
  [[nodiscard]] Greeting greeting_from(std::uint64_t run, NodeId peer) const;
  Connection& add(Tcp::socket socket, Link::Limits limits, Connection connection);
  [[nodiscard]] std::string own_address(const Connection& connection) const;
  void listen(Descriptor listener);
  void hear_launcher();
  void pass_on_launcher_message(const Port& port) const;
  void place_calls();
  void retry(Dial dial, const std::string& cause);
  void follow_referral(Connection& connection, const std::string& address);
  void accept_calls();
  void accept_call();
  void receive(Connection& connection, const Payload& payload);
  void answer_call(Connection& connection, const Greeting& call);
  void take_answer(Connection& connection, const Greeting& answer);
  void establish(Connection& connection, const Greeting& greeting, NodeId peer);
  void open_route(Connection& connection, const Port& port);
  void begin_closing(Connection& connection);
  void give_up(Connection& connection, const std::string& cause, LinkFailure failure);
  void refuse_caller(const Connection& connection, const std::exception& error);
  void fail_with(Connection& connection, const std::exception& error);
  void fail(Connection& connection, const std::string& cause);
  void check_deadlines();
  /// Has the deadlines checked by then.
  void wake_by(Time time);

  asio::io_context& io_;
  TransportOptions options_;
  Log log_;
  Admission admission_;
  std::optional<FabricRouter> fabric_;
  /// What the launcher has said.
  std::string launcher_message_;
  /// Where a coordinator last welcomed this node.
  std::string welcomed_at_;
  std::map<std::uint64_t, Port> ports_;
  struct Ending {
    std::string reason;
    /// Otherwise the run may go on without this node.
    bool was_leading = false;
  };

  /// Of the latest runs.
  std::map<std::uint64_t, Ending> ended_;
  std::list<Connection> connections_;
  /// Those that are open, by run and peer.
  std::map<std::pair<std::uint64_t, NodeId>, Connection*> open_;
  std::list<Dial> dials_;
  Tcp::acceptor listener_{io_};
  asio::posix::stream_descriptor launcher_{io_};
  asio::steady_timer accept_pause_{io_};
  asio::steady_timer timer_{io_};
  Time wakes_at_ = Time::max();
  bool has_closed_all_ = false;
};

}  // namespace troupe
