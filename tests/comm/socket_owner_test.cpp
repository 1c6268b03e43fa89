#include "comm/socket_owner.hpp"

#include <poll.h>

#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

void wait_to_read(const Descriptor& socket) {
  pollfd polled{socket.get(), POLLIN, 0};
  ASSERT_EQ(poll(&polled, 1, 60'000), 1);
}

/// Where it listens, and what it dials.
class SocketOwner : public testing::TestWithParam<std::pair<const char*, const char*>> {};

TEST_P(SocketOwner, IsKnownOnlyWhileAProcessHoldsTheOtherEnd) {
  Descriptor listener;
  try {
    listener = listen_at(resolve(GetParam().first).front());
  } catch (const Error& error) {
    GTEST_SKIP() << "this machine lacks IPv6: " << error.what();
  }
  const std::uint16_t port = Endpoint::local_end_of(listener).port();
  Descriptor calling = begin_connecting(resolve(GetParam().second).front().with_port(port));
  wait_to_read(listener);
  const auto [answering, caller] = accept_from(listener).value();
  const Endpoint called = Endpoint::local_end_of(answering);

  EXPECT_EQ(owner_of_other_end(calling), geteuid());
  EXPECT_EQ(owner_of_other_end(answering), geteuid());
  EXPECT_EQ(listed_owner(caller, called), geteuid());
  EXPECT_EQ(listed_owner(called, caller), geteuid());

  calling = Descriptor();
  wait_to_read(answering);
  EXPECT_EQ(owner_of_other_end(answering), std::nullopt);
  EXPECT_EQ(listed_owner(caller, called), std::nullopt);
}

INSTANTIATE_TEST_SUITE_P(Families, SocketOwner,
                         testing::Values(std::pair("127.0.0.1:0", "127.0.0.1:0"), std::pair("[::1]:0", "[::1]:0"),
                                         std::pair("[::ffff:127.0.0.1]:0", "127.0.0.1:0"),
                                         std::pair("127.0.0.1:0", "[::ffff:127.0.0.1]:0")));

}  // namespace
}  // namespace troupe::test
