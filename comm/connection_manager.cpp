#include "comm/connection_manager.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "troupe/error.hpp"

namespace troupe {
namespace {

constexpr Seconds greeting_timeout{5};
constexpr Seconds closing_timeout{2};
constexpr std::size_t most_strangers = 256;
constexpr Link::Limits call_limits{.bytes = 256};
constexpr Link::Limits answer_limits{.bytes = 64U << 20U};
constexpr double heartbeats_in_a_timeout = 5;

bool is_input_error(const std::exception& error) { return dynamic_cast<const InputError*>(&error) != nullptr; }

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

void ConnectionManager::open(Port port) { pass_on_news(ports_[port.run] = std::move(port)); }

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

void ConnectionManager::dial(std::uint64_t run, NodeId peer, std::vector<Endpoint> endpoints, Seconds patience) {
  // A second call would make the peer close the first.
  const bool is_called =
      std::ranges::any_of(dials_, [&](const Dial& dial) { return dial.run == run && dial.peer == peer; }) ||
      std::ranges::any_of(connections_, [&](const Connection& connection) {
        return connection.run == run && connection.peer == peer && (connection.dial || connection.phase == Phase::open);
      });
  if (!ports_.contains(run) || is_called) return;
  dials_.push_back({run, peer, std::move(endpoints), after(Clock::now(), patience), Clock::now()});
  place_calls();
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
    news_ = text.data();
    for (const auto& [run, port] : ports_) pass_on_news(port);
  });
}

void ConnectionManager::pass_on_news(const Port& port) const {
  if (!news_.empty() && port.leads) port.on_down({ended_rank, news_, LinkFailure::over});
}

void ConnectionManager::place_calls() {
  for (auto waiting = dials_.begin(); waiting != dials_.end();) {
    if (waiting->try_at > Clock::now()) {
      ++waiting;
      continue;
    }
    const Dial dial = std::move(*waiting);
    waiting = dials_.erase(waiting);
    try {
      Greeting call = greeting_from(dial.run, dial.peer);
      if (dial.peer == unknown_leader) call.text = options_.launch;
      if (dial.endpoint().text() == welcomed_at_) call.answer = Greeting::Answer::returning;
      const Time last_moment = after(dial.give_up_at, Seconds(0.5));
      const Time deadline =
          dial.peer == unknown_leader ? std::min(after(Clock::now(), greeting_timeout), last_moment) : last_moment;
      const Tcp protocol = to_asio(dial.endpoint()).protocol();
      Channel& channel = *add({io_, protocol, open_socket(protocol).release()}, answer_limits,
                              {.deadline = deadline, .dial = dial, .run = dial.run, .peer = dial.peer})
                              .channel;
      channel.send(encode(call));
      channel.connect(dial.endpoint());
    } catch (const std::exception& error) {
      retry(dial, error.what());
    }
  }
}

void ConnectionManager::retry(Dial dial, const std::string& cause) {
  const bool seeks_coordinator = dial.peer == unknown_leader;
  const bool may_be_reached = std::exchange(dial.was_welcomed, false) || seeks_coordinator;
  if (!may_be_reached || Clock::now() >= dial.give_up_at || !news_.empty()) {
    std::string text = fmt::format("cannot reach {}: {}", dial.endpoints[0].text(),
                                   seeks_coordinator && !news_.empty() ? news_ : cause);
    if (!dial.refusal.empty()) text += ", and " + dial.refusal;
    return ports_.at(dial.run).on_down({dial.peer, text, LinkFailure::unreachable});
  }
  dial.referral.reset();
  const double pause = std::min(0.002 * static_cast<double>(++dial.tries), 0.2);
  dial.try_at = after(Clock::now(), Seconds(pause / static_cast<double>(dial.endpoints.size())));
  wake_by(dial.try_at);
  dials_.push_back(std::move(dial));
}

// Nodes that are behind could refer a caller to each other, so it follows only one referral in a row.
void ConnectionManager::follow_referral(Connection& connection, const std::string& address) {
  if (address.empty() || connection.dial->referral) throw Error("it does not lead the run");
  Dial dial = *connection.dial;
  dial.referral = resolve(address).front().heard_from(dial.endpoint());
  dial.was_welcomed = false;
  begin_closing(connection);
  dials_.push_back(std::move(dial));
}

void ConnectionManager::listen(Descriptor listener) {
  const Tcp protocol = to_asio(Endpoint::local_end_of(listener)).protocol();
  listener_.assign(protocol, listener.release());
  listener_.non_blocking(true);
  accept_calls();
}

// NOLINTBEGIN(misc-no-recursion): each handler runs after the call that began it has returned

void ConnectionManager::accept_calls() {
  listener_.async_wait(Tcp::acceptor::wait_read, [this](const std::error_code& cancelled) {
    if (cancelled || !listener_.is_open()) return;
    try {
      accept_call();
      accept_calls();
    } catch (const std::exception& error) {
      log_.warn("{}", error.what());
      accept_pause_.expires_after(std::chrono::milliseconds(500));
      accept_pause_.async_wait([this](const std::error_code&) { accept_calls(); });
    }
  });
}

// NOLINTEND(misc-no-recursion)

void ConnectionManager::accept_call() {
  const auto is_stranger = [](const Connection& connection) {
    return connection.phase == Phase::greeting && !connection.dial;
  };
  std::optional<Tcp::socket> accepted = accept_from(listener_);
  std::error_code has_gone;
  const Tcp::endpoint caller = accepted ? accepted->remote_endpoint(has_gone) : Tcp::endpoint();
  if (!accepted || has_gone) return;
  // The oldest one goes, since a real node greets at once.
  if (std::cmp_greater_equal(std::ranges::count_if(connections_, is_stranger), most_strangers))
    fail(*std::ranges::find_if(connections_, is_stranger), "");
  add(std::move(*accepted), call_limits,
      {.deadline = after(Clock::now(), greeting_timeout), .caller = from_asio(caller).host()})
      .channel->answer();
}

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

void ConnectionManager::answer_call(Connection& connection, const Greeting& call) {
  // Calls pile up while a node is frozen, and are given up.
  if (connection.channel->has_been_closed()) return fail(connection, "");
  Greeting answer = greeting_from(call.run, call.from);
  answer.answer = Greeting::Answer::welcome;
  const std::uint64_t run = call.run & ~asks_for_notes;
  const bool only_asks = call.run == 0 || call.run != run;
  if (const auto objection = admission_.objection_to(call, *connection.channel)) {
    answer.answer = Greeting::Answer::refused;
    answer.text = *objection;
    admission_.warn(fmt::format("refused a node at {}: {}", connection.caller, answer.text));
  } else if (call.run == 0) {
    answer.text = options_.briefing;
  } else if (ended_.contains(run)) {
    const bool may_go_on = call.to == unknown_leader && !ended_.at(run).was_leading;
    answer.answer = may_go_on ? Greeting::Answer::elsewhere : Greeting::Answer::over;
    if (!may_go_on) answer.text = ended_.at(run).reason;
  } else if (!ports_.contains(run)) {
    answer.answer = Greeting::Answer::not_yet;
  } else if (only_asks) {
    answer.text = ports_.at(run).starting_notes;
  } else if (call.to == unknown_leader && (!ports_.at(run).leads || call.from == answer.from)) {
    answer.answer = Greeting::Answer::elsewhere;
    answer.text = ports_.at(run).leader_address;
  } else if (call.to != unknown_leader && call.to != answer.from) {
    answer.answer = Greeting::Answer::refused;
    answer.text = "another node answers at that address";
  }
  connection.channel->send(encode(answer));
  if (answer.answer == Greeting::Answer::welcome && !only_asks) {
    establish(connection, call, call.from);
  } else {
    begin_closing(connection);
  }
}

void ConnectionManager::take_answer(Connection& connection, const Greeting& answer) {
  connection.dial->was_welcomed = answer.answer == Greeting::Answer::welcome;
  admission_.check_answer(answer, *connection.channel);
  if (answer.answer == Greeting::Answer::refused) return give_up(connection, answer.text, LinkFailure::refused);
  if (answer.answer == Greeting::Answer::over)
    return give_up(connection, "the run has ended: " + answer.text, LinkFailure::over);
  if (answer.answer == Greeting::Answer::elsewhere) return follow_referral(connection, answer.text);
  // The coordinator is found, and the other ports need no more calls.
  if (answer.answer == Greeting::Answer::not_yet && options_.searches_ports)
    connection.dial->endpoints = {connection.dial->endpoint()};
  // A call to a free port of this machine can also connect to itself, and hear its own greeting.
  if (answer.answer != Greeting::Answer::welcome) throw Error("it has not started this run");
  if (!listener_.is_open()) listen(listen_at(connection.channel->own_end().with_port(0)));
  if (connection.peer == unknown_leader) welcomed_at_ = connection.dial->endpoint().text();
  // Any node may be asked for it in turn.
  if (connection.run == 0) options_.briefing = answer.text;
  establish(connection, answer, answer.from);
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

void ConnectionManager::give_up(Connection& connection, const std::string& cause, LinkFailure failure) {
  const std::string text = fmt::format("was turned away by {}: {}", connection.dial->endpoint().text(), cause);
  if (options_.searches_ports && connection.peer == unknown_leader && failure == LinkFailure::refused) {
    admission_.warn(fmt::format("this node {}; trying the launch's other ports", text));
    connection.dial->refusal = text;
    return fail(connection, "it refused the call");
  }
  begin_closing(connection);
  ports_.at(connection.run).on_down({connection.peer, text, failure});
}

void ConnectionManager::refuse_stranger(const Connection& connection, const std::exception& error) {
  // A check of the port's health says nothing, and is not worth a line.
  if (connection.channel->link().bytes_received() > 0 || is_input_error(error))
    admission_.warn(fmt::format("refused a node at {}: {}", connection.caller, error.what()));
  // In the clear, because the caller may be a node that differs from this one over TLS.
  const Greeting refusal{.answer = Greeting::Answer::refused,
                         .text = options_.tls ? "it uses TLS, and this node does not" : "it was not understood"};
  connection.channel->send_in_the_clear(encode(refusal));
}

void ConnectionManager::fail_with(Connection& connection, const std::exception& error) {
  if (connection.phase == Phase::greeting && !connection.dial) refuse_stranger(connection, error);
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
