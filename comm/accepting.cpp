// The answering side of a connection: listening, and admitting or refusing a caller.

#include <fmt/format.h>

#include <algorithm>

#include "comm/connection_manager.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_ungreeted = 256;
constexpr Link::Limits call_limits{.bytes = 256};

}  // namespace

void ConnectionManager::listen(Descriptor listener) {
  const Tcp protocol = to_asio(Endpoint::local_end_of(listener)).protocol();
  listener_.assign(protocol, listener.release());
  listener_.non_blocking(true);
  accept_calls();
}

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

void ConnectionManager::accept_call() {
  const auto is_stranger = [](const Connection& connection) {
    return connection.phase == Phase::greeting && !connection.dial;
  };
  std::optional<Tcp::socket> accepted = accept_from(listener_);
  std::error_code has_gone;
  const Tcp::endpoint caller = accepted ? accepted->remote_endpoint(has_gone) : Tcp::endpoint();
  if (!accepted || has_gone) return;
  // The oldest one goes, since a real node greets at once.
  if (std::cmp_greater_equal(std::ranges::count_if(connections_, is_stranger), most_ungreeted))
    fail(*std::ranges::find_if(connections_, is_stranger), "");
  add(std::move(*accepted), call_limits,
      {.deadline = after(Clock::now(), greeting_timeout), .caller = from_asio(caller).host()})
      .channel->answer();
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

void ConnectionManager::refuse_caller(const Connection& connection, const std::exception& error) {
  // A check of the port's health says nothing, and is not worth a line.
  if (connection.channel->link().bytes_received() > 0 || is_input_error(error))
    admission_.warn(fmt::format("refused a node at {}: {}", connection.caller, error.what()));
  // In the clear, because the caller may be a node that differs from this one over TLS.
  const Greeting refusal{.answer = Greeting::Answer::refused,
                         .text = options_.tls ? "it uses TLS, and this node does not" : "it was not understood"};
  connection.channel->send_in_the_clear(encode(refusal));
}

}  // namespace troupe
