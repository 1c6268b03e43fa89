// The calling side of a connection: dialing, trying again, and taking the answer.

#include <fmt/format.h>

#include <algorithm>

#include "comm/connection_manager.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

constexpr Link::Limits answer_limits{.bytes = 64U << 20U};

}  // namespace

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
  if (!may_be_reached || Clock::now() >= dial.give_up_at || !launcher_message_.empty()) {
    std::string text = fmt::format("cannot reach {}: {}", dial.endpoints[0].text(),
                                   seeks_coordinator && !launcher_message_.empty() ? launcher_message_ : cause);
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

}  // namespace troupe
