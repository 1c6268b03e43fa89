#include "comm/transport.hpp"

#include <future>

#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

// An actor runs on whichever thread brings it a message, the network's too.
TEST(Transport, MessagesKeepTheirOrderWhicheverThreadsSendThem) {
  std::string heard;
  std::promise<void> has_both;
  Descriptor listener = listen_at(resolve("127.0.0.1:0").front());
  const Endpoint address = Endpoint::local_end_of(listener);
  Transport called({.listener = std::move(listener), .is_private = true}, ThreadStarter(), Log());
  called.open({.run = 1,
               .node = 2,
               .limits = {.bytes = 100},
               .on_up = [](const LinkUp&) {},
               .on_payload =
                   [&](NodeId, const Payload& payload) {
                     heard += payload.bytes;
                     if (heard.size() == 2) has_both.set_value();
                   },
               .on_down = [](const LinkDown&) {}});
  Transport caller({.is_private = true}, ThreadStarter(), Log());
  const auto send_both = [&](const LinkUp&) {
    caller.send(1, 2, {.bytes = "a"});
    std::jthread([&] { caller.send(1, 2, {.bytes = "b"}); }).join();
  };
  caller.open({.run = 1, .node = 1, .on_up = send_both, .on_down = [](const LinkDown&) {}});
  caller.dial(1, 2, {address}, Seconds(600));
  has_both.get_future().wait();
  EXPECT_EQ(heard, "ab");
}

}  // namespace
}  // namespace troupe::test
