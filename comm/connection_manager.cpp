#include "comm/connection_manager.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "troupe/error.hpp"

namespace troupe {
namespace {

constexpr Seconds closing_timeout{2};
constexpr double heartbeats_in_a_timeout = 5;

}  // namespace

ConnectionManager::ConnectionManager(asio::io_context& io, TransportOptions options, Log log)
    : io_(io), options_(std::move(options)), log_(std::move(log)), admission_(options_, log_) {
  if (options_.listener) listen(std::move(options_.listener));
  if (options_.launcher) hear_launcher();
  if (options_.fabric) fabric_.emplace(io_, options_.fabric);
}

ConnectionManager::~ConnectionManager() {
  for (const Connection& connection : connections_) connection.channel->close();
}

void ConnectionManager::open(Port port) { pass_on_launcher_message(ports_[port.run] = std::move(port)); }

void ConnectionManager::close(std::uint64_t run, const std::string& reason) {
  constexpr std::size_t most_remembered = 16;
  if (run < asks_for_notes) ended_[run] = {reason, ports_.contains(run) && ports_.at(run).leads};
  if (ended_.size() > most_remembered) ended_.erase(ended_.begin());
  dials_.remove_if([&](const Dial& dial) { return dial.run == run; });
  for (Connection& connection : connections_) {
    if (connection.run == run && (connection.dial || connection.phase == Phase::open)) begin_closing(connection);
  }
  ports_.erase(run);
}

void ConnectionManager::close_all() {
  has_closed_all_ = true;
  while (!ports_.empty()) close(ports_.begin()->first, "");
  listener_ = Tcp::acceptor(io_);
  launcher_ = asio::posix::stream_descriptor(io_);
  accept_pause_.cancel();
  for (Connection& connection : connections_) {
    if (connection.phase != Phase::closing) fail(connection, "");
  }
  wake_by(Clock::now());
}

void ConnectionManager::set_leader(std::uint64_t run, bool leads, const std::string& address) {
  Port& port = ports_.at(run);
  port.leader_address = address;
  if (std::exchange(port.leads, leads) || !leads || !launcher_.is_open()) return;
  const std::string rank = fmt::to_string(options_.rank);
  ::send(launcher_.native_handle(), rank.data(), rank.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void ConnectionManager::send(std::uint64_t run, NodeId peer, Payload payload) {
  Connection* connection = find_open(run, peer);
  if (connection == nullptr) return;
  try {
    connection->channel->send(connection->route ? fabric_->send(connection->route, std::move(payload))
                                                : std::move(payload));
  } catch (const Error& error) {
    fail(*connection, error.what());
  }
}

void ConnectionManager::hang_up(std::uint64_t run, NodeId peer) {
  dials_.remove_if([&](const Dial& dial) { return dial.run == run && dial.peer == peer; });
  for (Connection& connection : connections_) {
    const bool was_open = connection.phase == Phase::open;
    if (connection.run != run || connection.peer != peer || !(was_open || connection.dial)) continue;
    begin_closing(connection);
    if (was_open) ports_.at(run).on_down({peer, "this node hung up", LinkFailure::lost});
  }
}

ConnectionManager::Connection* ConnectionManager::find_open(std::uint64_t run, NodeId peer) {
  const auto found = open_.find({run, peer});
  return found == open_.end() ? nullptr : found->second;
}

Greeting ConnectionManager::greeting_from(std::uint64_t run, NodeId peer) const {
  const auto port = ports_.find(run);
  return {.run = run,
          .from = port == ports_.end() ? unknown_leader : port->second.node,
          .to = peer,
          .patience_seconds = options_.failure_timeout.count()};
}

ConnectionManager::Connection& ConnectionManager::add(Tcp::socket socket, Link::Limits limits, Connection connection) {
  std::list<Connection> made = {std::move(connection)};
  Connection& added = made.front();
  const auto extend_deadline = [this, &added] {
    if (added.phase == Phase::open) added.deadline = after(Clock::now(), options_.failure_timeout);
  };
  added.channel = std::make_shared<Channel>(
      std::move(socket), options_.tls, limits,
      Channel::Handlers{[this, &added](const Payload& payload) { receive(added, payload); }, extend_deadline,
                        [this, &added](const std::exception& error) { fail_with(added, error); }});
  connections_.splice(connections_.end(), made);
  wake_by(added.deadline);
  return added;
}

std::string ConnectionManager::own_address(const Connection& connection) const {
  const Endpoint listening = from_asio(listener_.local_endpoint());
  if (!options_.advertised.empty()) {
    const Endpoint advertised = resolve(options_.advertised).front();
    return advertised.with_port(advertised.port() == 0 ? listening.port() : advertised.port()).text();
  }
  if (!listening.is_wildcard()) return listening.text();
  return connection.channel->own_end().with_port(listening.port()).text();
}

void ConnectionManager::hear_launcher() {
  launcher_.assign(options_.launcher.release());
  launcher_.async_wait(asio::posix::descriptor_base::wait_read, [this](const std::error_code& error) {
    if (error) return;
    // The message stays there, for the other processes that share the socket.
    std::array<char, 1024> text{};
    recv(launcher_.native_handle(), text.data(), text.size() - 1, MSG_PEEK | MSG_DONTWAIT);
    launcher_message_ = text.data();
    for (const auto& [run, port] : ports_) pass_on_launcher_message(port);
  });
}

void ConnectionManager::pass_on_launcher_message(const Port& port) const {
  if (!launcher_message_.empty() && port.leads) port.on_down({ended_rank, launcher_message_, LinkFailure::over});
}

// NOLINTBEGIN(misc-no-recursion): each handler runs after the call that began it has returned

// NOLINTEND(misc-no-recursion)

// What comes while the connection is closing is thrown away.
void ConnectionManager::receive(Connection& connection, const Payload& payload) {
  if (connection.route) {
    fabric_->receive(connection.route, payload);
  } else if (connection.phase == Phase::open) {
    ports_.at(connection.run).on_payload(connection.peer, payload);
  } else if (connection.dial) {
    take_answer(connection, decode_greeting(payload));
  } else if (connection.phase == Phase::greeting) {
    answer_call(connection, decode_greeting(payload));
  }
}

void ConnectionManager::establish(Connection& connection, const Greeting& greeting, NodeId peer) {
  if (Connection* earlier = find_open(greeting.run, peer)) fail(*earlier, "it connected again");
  const Port& port = ports_.at(greeting.run);
  const bool is_leader = connection.dial && connection.peer == unknown_leader;
  connection.dial.reset();
  connection.phase = Phase::open;
  connection.run = greeting.run;
  connection.peer = peer;
  open_[{connection.run, peer}] = &connection;
  connection.channel->link().set_limits(port.limits, port.pool);
  connection.heartbeat_period = Seconds(std::max(0.01, greeting.patience_seconds / heartbeats_in_a_timeout));
  connection.heartbeat_at = after(Clock::now(), connection.heartbeat_period);
  connection.deadline = after(Clock::now(), options_.failure_timeout);
  wake_by(std::min(connection.deadline, connection.heartbeat_at));
  if (fabric_) open_route(connection, port);
  port.on_up({peer, own_address(connection), is_leader, greeting.text});
}

// A connection that is closing still takes its tensors off the fabric, so that their sender can end.
void ConnectionManager::open_route(Connection& connection, const Port& port) {
  const std::optional<int> rank = fabric_->rank_of(connection.peer, port.node);
  if (!rank) return;
  const auto deliver = [this, &connection](const Payload& payload) {
    if (connection.phase == Phase::open) ports_.at(connection.run).on_payload(connection.peer, payload);
  };
  connection.route = std::make_shared<FabricRouter::Route>(
      FabricRouter::Route{*rank, port.limits, port.pool, deliver,
                          [this, &connection](const std::string& cause) { fail(connection, cause); }});
}

// Closing a socket with unread data would reset it, and the peer could lose what we sent last. So it stays open
// until the peer has closed too.
void ConnectionManager::begin_closing(Connection& connection) {
  if (std::exchange(connection.dial, std::nullopt)) return fail(connection, "");
  if (std::exchange(connection.phase, Phase::closing) == Phase::open) open_.erase({connection.run, connection.peer});
  connection.channel->finish_writing();
  connection.heartbeat_at = Time::max();
  wake_by(connection.deadline = after(Clock::now(), closing_timeout));
}

void ConnectionManager::fail_with(Connection& connection, const std::exception& error) {
  if (connection.phase == Phase::greeting && !connection.dial) refuse_caller(connection, error);
  if (connection.dial && is_input_error(error)) return give_up(connection, error.what(), LinkFailure::refused);
  fail(connection, error.what());
}

void ConnectionManager::fail(Connection& connection, const std::string& cause) {
  const Phase phase = std::exchange(connection.phase, Phase::closed);
  if (phase == Phase::open) open_.erase({connection.run, connection.peer});
  connection.channel->close();
  // Its callers may still be using it, so it is removed later.
  wake_by(Clock::now());
  if (phase == Phase::open) ports_.at(connection.run).on_down({connection.peer, cause, LinkFailure::lost});
  if (std::optional<Dial> dial = std::exchange(connection.dial, std::nullopt)) retry(std::move(*dial), cause);
}

void ConnectionManager::check_deadlines() {
  const Time now = Clock::now();
  for (Connection& connection : connections_) {
    // A node that was itself frozen must not blame the others for the silence.
    if (now >= connection.deadline && connection.phase == Phase::open && connection.channel->has_unread_bytes())
      connection.deadline = after(now, options_.failure_timeout);
    if (now >= connection.deadline) {
      fail(connection, connection.phase == Phase::open
                           ? fmt::format("it was silent for {:g} s", options_.failure_timeout.count())
                           : "it did not answer");
    } else if (now >= connection.heartbeat_at) {
      connection.channel->send_heartbeat();
      connection.heartbeat_at = after(now, connection.heartbeat_period);
    }
  }
  connections_.remove_if([](const Connection& connection) { return connection.phase == Phase::closed; });
  if (fabric_ && has_closed_all_ && connections_.empty()) fabric_->close();
  place_calls();
  for (const Connection& connection : connections_) wake_by(std::min(connection.deadline, connection.heartbeat_at));
  for (const Dial& dial : dials_) wake_by(dial.try_at);
}

void ConnectionManager::wake_by(Time time) {
  if (time >= wakes_at_) return;
  timer_.expires_at(wakes_at_ = time);
  timer_.async_wait([this](const std::error_code& replaced) {
    if (replaced) return;
    wakes_at_ = Time::max();
    check_deadlines();
  });
}

}  // namespace troupe
