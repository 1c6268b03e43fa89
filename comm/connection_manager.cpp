#include "comm/connection_manager.hpp"

#include <fcntl.h>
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

int milliseconds_until(Time time) {
  if (time == Time::max()) return -1;
  const auto wait = std::chrono::ceil<std::chrono::milliseconds>(time - Clock::now());
  return static_cast<int>(std::clamp<std::int64_t>(wait.count(), 0, 3'600'000));
}

bool is_input_error(const std::exception& error) { return dynamic_cast<const InputError*>(&error) != nullptr; }

}  // namespace

ConnectionManager::ConnectionManager(TransportOptions options, Log log)
    : options_(std::move(options)), log_(std::move(log)), admission_(options_, log_) {}

void ConnectionManager::open(Port port) { pass_on_news(ports_[port.run] = std::move(port)); }

void ConnectionManager::close(std::uint64_t run, const std::string& reason) {
  constexpr std::size_t most_remembered = 16;
  if (run < asks_for_notes) ended_[run] = reason;
  if (ended_.size() > most_remembered) ended_.erase(ended_.begin());
  dials_.remove_if([&](const Dial& dial) { return dial.run == run; });
  for (Connection& connection : connections_) {
    if (connection.run == run && (connection.dial || connection.phase == Phase::open)) begin_closing(connection);
  }
  ports_.erase(run);
}

void ConnectionManager::close_all() {
  while (!ports_.empty()) close(ports_.begin()->first, "");
  options_.listener = Descriptor();
  connections_.remove_if([](const Connection& connection) { return connection.phase != Phase::closing; });
}

void ConnectionManager::dial(std::uint64_t run, NodeId peer, std::vector<Endpoint> endpoints, Seconds patience) {
  // A second call would make the peer close the first.
  const bool is_called =
      std::ranges::any_of(dials_, [&](const Dial& dial) { return dial.run == run && dial.peer == peer; }) ||
      std::ranges::any_of(connections_, [&](const Connection& connection) {
        return connection.run == run && connection.peer == peer && (connection.dial || connection.phase == Phase::open);
      });
  if (ports_.contains(run) && !is_called)
    dials_.push_back({run, peer, std::move(endpoints), after(Clock::now(), patience), Clock::now()});
}

void ConnectionManager::send(std::uint64_t run, NodeId peer, Payload payload) {
  if (Connection* connection = find_open(run, peer)) connection->link.send(std::move(payload));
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
  const auto found = std::ranges::find_if(connections_, [&](const Connection& connection) {
    return connection.phase == Phase::open && connection.run == run && connection.peer == peer;
  });
  return found == connections_.end() ? nullptr : &*found;
}

void ConnectionManager::flush() {
  for (Connection& connection : connections_) {
    if (connection.phase == Phase::closed) continue;
    try {
      connection.link.flush();
      if (connection.phase == Phase::closing && connection.link.has_sent_all())
        connection.link.channel().finish_writing();
    } catch (const std::exception& error) {
      // The peer's last words, such as the run's result, may still be waiting to be read.
      if (connection.link.bytes_sent() + connection.link.bytes_received() > 0) read(connection);
      fail_with(connection, error);
    }
  }
  connections_.remove_if([](const Connection& connection) { return connection.phase == Phase::closed; });
}

bool ConnectionManager::serve(const Descriptor& interrupt, bool may_wait) {
  const bool accepting = Clock::now() >= accept_at_;
  std::vector<pollfd> polled = {{interrupt.get(), POLLIN, 0},
                                {accepting ? options_.listener.get() : -1, POLLIN, 0},
                                {options_.launcher.get(), POLLIN, 0}};
  for (const Connection& connection : connections_) {
    const auto events = static_cast<short>(connection.link.is_blocked() ? POLLIN | POLLOUT : POLLIN);
    polled.push_back({connection.link.channel().socket().get(), events, 0});
  }
  const Time wake_at = accepting ? next_deadline() : std::min(next_deadline(), accept_at_);
  poll(polled.data(), polled.size(), may_wait ? milliseconds_until(wake_at) : 0);

  auto ready = polled.begin() + 3;
  for (Connection& connection : connections_) {
    if (((ready++)->revents & ~POLLOUT) != 0) read(connection);
  }
  if (polled[1].revents != 0) accept_calls();
  if (polled[2].revents != 0) hear_launcher();
  // After the reads, so that a node which was itself frozen does not blame the others for the silence.
  check_deadlines();
  place_calls();
  return polled[0].revents != 0;
}

Greeting ConnectionManager::greeting_from(std::uint64_t run, NodeId peer) const {
  const auto port = ports_.find(run);
  return {.run = run,
          .from = port == ports_.end() ? unknown_leader : port->second.node,
          .to = peer,
          .patience_seconds = options_.failure_timeout.count()};
}

std::unique_ptr<Channel> ConnectionManager::channel_for(Descriptor socket, Tls::Side side) const {
  return options_.tls ? options_.tls->secure(std::move(socket), side) : std::make_unique<Channel>(std::move(socket));
}

std::string ConnectionManager::own_address(const Connection& connection) const {
  const Endpoint listening = Endpoint::local_end_of(options_.listener);
  if (!options_.advertised.empty()) {
    const Endpoint advertised = resolve(options_.advertised).front();
    return advertised.with_port(advertised.port() == 0 ? listening.port() : advertised.port()).text();
  }
  if (!listening.is_wildcard()) return listening.text();
  return Endpoint::local_end_of(connection.link.channel().socket()).with_port(listening.port()).text();
}

void ConnectionManager::hear_launcher() {
  news_ = peek_at_news(std::exchange(options_.launcher, Descriptor()));
  for (const auto& [run, port] : ports_) pass_on_news(port);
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
      Link link(channel_for(begin_connecting(dial.endpoint()), Tls::Side::calling), answer_limits);
      Greeting call = greeting_from(dial.run, dial.peer);
      if (dial.peer == unknown_leader) call.text = options_.launch;
      if (dial.endpoint().text() == welcomed_at_) call.answer = Greeting::Answer::returning;
      link.send(encode(call));
      const Time last_moment = after(dial.give_up_at, Seconds(0.5));
      const Time deadline =
          dial.peer == unknown_leader ? std::min(after(Clock::now(), greeting_timeout), last_moment) : last_moment;
      connections_.push_back(
          {.link = std::move(link), .deadline = deadline, .dial = dial, .run = dial.run, .peer = dial.peer});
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
  const double pause = std::min(0.002 * static_cast<double>(++dial.tries), 0.2);
  dial.try_at = after(Clock::now(), Seconds(pause / static_cast<double>(dial.endpoints.size())));
  dials_.push_back(std::move(dial));
}

void ConnectionManager::accept_calls() {
  const auto is_stranger = [](const Connection& connection) {
    return connection.phase == Phase::greeting && !connection.dial;
  };
  try {
    auto accepted = accept_from(options_.listener);
    if (!accepted) return;
    // The oldest one goes, since a real node greets at once.
    if (std::cmp_greater_equal(std::ranges::count_if(connections_, is_stranger), most_strangers)) {
      connections_.erase(std::ranges::find_if(connections_, is_stranger));
    }
    connections_.push_back({.link = {channel_for(std::move(accepted->first), Tls::Side::answering), call_limits},
                            .deadline = after(Clock::now(), greeting_timeout),
                            .caller = accepted->second.host()});
  } catch (const std::exception& error) {
    log_.warn("{}", error.what());
    accept_at_ = after(Clock::now(), Seconds(0.5));
  }
}

void ConnectionManager::read(Connection& connection) {
  const std::uint64_t received_before = connection.link.bytes_received();
  try {
    while (connection.phase != Phase::closed) {
      const std::optional<Payload> payload = connection.link.receive();
      if (!payload) break;
      if (connection.phase == Phase::open) {
        ports_.at(connection.run).on_payload(connection.peer, *payload);
      } else if (connection.dial) {
        take_answer(connection, decode_greeting(*payload));
      } else if (connection.phase == Phase::greeting) {
        answer_call(connection, decode_greeting(*payload));
      }
      // What still comes is thrown away, and must not keep the others waiting.
      if (connection.phase == Phase::closing) break;
    }
  } catch (const std::exception& error) {
    fail_with(connection, error);
  }
  if (connection.phase == Phase::open && connection.link.bytes_received() > received_before) {
    connection.deadline = after(Clock::now(), options_.failure_timeout);
  }
}

void ConnectionManager::answer_call(Connection& connection, const Greeting& call) {
  Greeting answer = greeting_from(call.run, call.from);
  answer.answer = Greeting::Answer::welcome;
  const std::uint64_t run = call.run & ~asks_for_notes;
  const bool only_asks = call.run == 0 || call.run != run;
  if (const auto objection = admission_.objection_to(call, connection.link.channel().socket())) {
    answer.answer = Greeting::Answer::refused;
    answer.text = *objection;
    admission_.warn(fmt::format("refused a node at {}: {}", connection.caller, answer.text));
  } else if (call.run == 0) {
    answer.text = options_.briefing;
  } else if (ended_.contains(run)) {
    answer.answer = Greeting::Answer::over;
    answer.text = ended_.at(run);
  } else if (!ports_.contains(run)) {
    answer.answer = Greeting::Answer::not_yet;
  } else if (only_asks) {
    answer.text = ports_.at(run).starting_notes;
  } else if (call.to != answer.from && (call.to != unknown_leader || !ports_.at(run).leads)) {
    answer.answer = Greeting::Answer::refused;
    answer.text = "another node answers at that address";
  }
  connection.link.send(encode(answer));
  if (answer.answer == Greeting::Answer::welcome && !only_asks) {
    establish(connection, call, call.from);
  } else {
    begin_closing(connection);
  }
}

void ConnectionManager::take_answer(Connection& connection, const Greeting& answer) {
  connection.dial->was_welcomed = answer.answer == Greeting::Answer::welcome;
  admission_.check_answer(answer, connection.link.channel().socket());
  if (answer.answer == Greeting::Answer::refused) return give_up(connection, answer.text, LinkFailure::refused);
  if (answer.answer == Greeting::Answer::over)
    return give_up(connection, "the run has ended: " + answer.text, LinkFailure::over);
  // The coordinator is found, and the other ports need no more calls.
  if (answer.answer == Greeting::Answer::not_yet) connection.dial->endpoints = {connection.dial->endpoint()};
  // A call to a free port of this machine can also connect to itself, and hear its own greeting.
  if (answer.answer != Greeting::Answer::welcome) throw Error("it has not started this run");
  if (!options_.listener)
    options_.listener = listen_at(Endpoint::local_end_of(connection.link.channel().socket()).with_port(0));
  if (connection.peer == unknown_leader) welcomed_at_ = connection.dial->endpoint().text();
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
  connection.link.set_limits(port.limits, port.pool);
  connection.heartbeat_period = Seconds(std::max(0.01, greeting.patience_seconds / heartbeats_in_a_timeout));
  connection.heartbeat_at = after(Clock::now(), connection.heartbeat_period);
  port.on_up({peer, own_address(connection), is_leader, greeting.text});
}

// Closing a socket with unread data would reset it, and the peer could lose what we sent last. So it stays open
// until the peer has closed too.
void ConnectionManager::begin_closing(Connection& connection) {
  connection.phase = connection.dial ? Phase::closed : Phase::closing;
  connection.dial.reset();
  connection.deadline = after(Clock::now(), closing_timeout);
  connection.heartbeat_at = Time::max();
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
  if (connection.link.bytes_received() > 0 || is_input_error(error))
    admission_.warn(fmt::format("refused a node at {}: {}", connection.caller, error.what()));
  // In the clear, because the caller may be a node that differs from this one over TLS.
  Greeting refusal{.answer = Greeting::Answer::refused,
                   .text = options_.tls ? "it uses TLS, and this node does not" : "it was not understood"};
  Link plain(std::make_unique<Channel>(Descriptor(fcntl(connection.link.channel().socket().get(), F_DUPFD_CLOEXEC, 0))),
             {});
  plain.send(encode(refusal));
  try {
    plain.flush();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller has gone
  }
}

void ConnectionManager::fail_with(Connection& connection, const std::exception& error) {
  if (connection.phase == Phase::greeting && !connection.dial) refuse_stranger(connection, error);
  if (connection.dial && is_input_error(error)) return give_up(connection, error.what(), LinkFailure::refused);
  fail(connection, error.what());
}

void ConnectionManager::fail(Connection& connection, const std::string& cause) {
  const Phase phase = std::exchange(connection.phase, Phase::closed);
  if (phase == Phase::open) ports_.at(connection.run).on_down({connection.peer, cause, LinkFailure::lost});
  if (std::optional<Dial> dial = std::exchange(connection.dial, std::nullopt)) retry(std::move(*dial), cause);
}

void ConnectionManager::check_deadlines() {
  const Time now = Clock::now();
  for (Connection& connection : connections_) {
    if (now >= connection.deadline) {
      fail(connection, connection.phase == Phase::open
                           ? fmt::format("it was silent for {:g} s", options_.failure_timeout.count())
                           : "it did not answer");
    } else if (now >= connection.heartbeat_at) {
      connection.link.send_heartbeat();
      connection.heartbeat_at = after(now, connection.heartbeat_period);
    }
  }
}

Time ConnectionManager::next_deadline() const {
  Time next = Time::max();
  for (const Connection& connection : connections_)
    next = std::min({next, connection.deadline, connection.heartbeat_at});
  for (const Dial& dial : dials_) next = std::min(next, dial.try_at);
  return next;
}

}  // namespace troupe
