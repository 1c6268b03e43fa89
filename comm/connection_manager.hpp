#pragma once

#include <poll.h>

#include <list>
#include <map>

#include "comm/admission.hpp"
#include "comm/greeting.hpp"
#include "comm/transport.hpp"

namespace troupe {

/// The state of all a runtime's connections: dials, greetings, heartbeats and deadlines. Used by one thread.
class ConnectionManager {
 public:
  ConnectionManager(TransportOptions options, Log log);

  void open(Port port);
  void close(std::uint64_t run, const std::string& reason);
  void close_all();
  void dial(std::uint64_t run, NodeId peer, std::vector<Endpoint> endpoints, Seconds patience);
  void send(std::uint64_t run, NodeId peer, Payload payload);
  void hang_up(std::uint64_t run, NodeId peer);

  /// Writes what is queued.
  void flush();
  /// Waits until a socket or `interrupt` is ready or a deadline comes, unless `may_wait` is false, and deals with it.
  /// Returns whether `interrupt` is ready.
  bool serve(const Descriptor& interrupt, bool may_wait);
  [[nodiscard]] bool is_idle() const { return connections_.empty(); }

 private:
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

    [[nodiscard]] const Endpoint& endpoint() const { return endpoints[tries % endpoints.size()]; }
  };

  enum class Phase : std::uint8_t { greeting, open, closing, closed };

  struct Connection {
    Link link;
    Time deadline;
    /// Set on the calling side until the answer comes.
    std::optional<Dial> dial{};
    /// On the answering side, the caller's host.
    std::string caller{};
    Phase phase = Phase::greeting;
    std::uint64_t run = 0;
    NodeId peer = 0;
    Seconds heartbeat_period{};
    Time heartbeat_at = Time::max();
  };

  Connection* find_open(std::uint64_t run, NodeId peer);
  [[nodiscard]] Greeting greeting_from(std::uint64_t run, NodeId peer) const;
  [[nodiscard]] std::unique_ptr<Channel> channel_for(Descriptor socket, Tls::Side side) const;
  [[nodiscard]] std::string own_address(const Connection& connection) const;
  void hear_launcher();
  void pass_on_news(const Port& port) const;
  void place_calls();
  void retry(Dial dial, const std::string& cause);
  void accept_calls();
  void read(Connection& connection);
  void answer_call(Connection& connection, const Greeting& call);
  void take_answer(Connection& connection, const Greeting& answer);
  void establish(Connection& connection, const Greeting& greeting, NodeId peer);
  static void begin_closing(Connection& connection);
  void give_up(Connection& connection, const std::string& cause, LinkFailure failure);
  void refuse_stranger(const Connection& connection, const std::exception& error);
  void fail_with(Connection& connection, const std::exception& error);
  void fail(Connection& connection, const std::string& cause);
  void check_deadlines();
  [[nodiscard]] Time next_deadline() const;

  TransportOptions options_;
  Log log_;
  Admission admission_;
  /// What the launcher has said.
  std::string news_;
  /// Where a coordinator last welcomed this node.
  std::string welcomed_at_;
  std::map<std::uint64_t, Port> ports_;
  /// Why the latest runs ended.
  std::map<std::uint64_t, std::string> ended_;
  std::list<Connection> connections_;
  std::list<Dial> dials_;
  Time accept_at_{};
};

}  // namespace troupe
