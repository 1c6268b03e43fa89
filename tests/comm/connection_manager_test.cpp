#include "comm/connection_manager.hpp"

#include <fcntl.h>

#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

/// A node of a private run, whose connections the test turns by hand.
struct HandTurnedNode {
  explicit HandTurnedNode(NodeId id, Descriptor listener = listen_at(resolve("127.0.0.1:0").front()))
      : address(Endpoint::local_end_of(listener)),
        connections(io, {.listener = std::move(listener), .failure_timeout = Seconds(600), .is_private = true}, Log()) {
    connections.open({.run = 1,
                      .node = id,
                      .limits = {.bytes = 100},
                      .on_up = [this](const LinkUp&) { events.emplace_back("up"); },
                      .on_payload = [this](NodeId, const Payload&) { events.emplace_back("payload"); },
                      .on_down = [this](const LinkDown& link) { events.push_back(link.cause); }});
  }

  void turn() { io.poll(); }

  asio::io_context io;
  Endpoint address;
  ConnectionManager connections;
  std::vector<std::string> events;
};

void turn_until(HandTurnedNode& one, HandTurnedNode& other, const std::vector<std::string>& events, std::size_t count) {
  while (events.size() < count) {
    one.turn();
    other.turn();
  }
}

TEST(ConnectionManager, CallsAPeerOnceHoweverOftenItIsAsked) {
  HandTurnedNode caller(1);
  HandTurnedNode called(2);
  while (caller.events.empty()) {
    caller.connections.dial(1, 2, {called.address}, Seconds(600));
    caller.turn();
    called.turn();
  }
  caller.connections.dial(1, 2, {called.address}, Seconds(600));
  for (std::size_t sent = 1; sent <= 3; ++sent) {
    caller.connections.send(1, 2, encode(Greeting{}));
    turn_until(caller, called, called.events, 1 + sent);
  }
  EXPECT_EQ(caller.events, std::vector<std::string>{"up"});
  EXPECT_EQ(called.events, (std::vector<std::string>{"up", "payload", "payload", "payload"}));
}

TEST(ConnectionManager, CallsAgainIfAPeerHangsUpRightAfterItsWelcome) {
  HandTurnedNode caller(1);
  Descriptor listener = listen_at(resolve("127.0.0.1:0").front());
  {
    HandTurnedNode hasty(2, Descriptor(fcntl(listener.get(), F_DUPFD_CLOEXEC, 0)));
    caller.connections.dial(1, 2, {hasty.address}, Seconds(600));
    turn_until(caller, hasty, hasty.events, 1);
  }
  HandTurnedNode called(2, std::move(listener));
  turn_until(caller, called, caller.events, 1);
  EXPECT_EQ(caller.events, std::vector<std::string>{"up"});
}

}  // namespace
}  // namespace troupe::test
