#include "comm/socket_owner.hpp"

#include "comm/channel.hpp"
#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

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
  asio::io_context io;
  Tcp::acceptor acceptor(io, to_asio(resolve(GetParam().first).front()).protocol(), listener.release());
  Tcp::socket calling(io);
  calling.connect(to_asio(resolve(GetParam().second).front().with_port(port)));
  Tcp::socket answering = acceptor.accept();
  const Endpoint caller = from_asio(answering.remote_endpoint());
  const Endpoint called = from_asio(answering.local_endpoint());

  EXPECT_EQ(owner_of_other_end(from_asio(calling.local_endpoint()), from_asio(calling.remote_endpoint())), geteuid());
  EXPECT_EQ(owner_of_other_end(called, caller), geteuid());
  EXPECT_EQ(listed_owner(caller, called), geteuid());
  EXPECT_EQ(listed_owner(called, caller), geteuid());

  calling.close();
  answering.wait(Tcp::socket::wait_read);
  EXPECT_EQ(owner_of_other_end(called, caller), std::nullopt);
  EXPECT_EQ(listed_owner(caller, called), std::nullopt);
}

INSTANTIATE_TEST_SUITE_P(Families, SocketOwner,
                         testing::Values(std::pair("127.0.0.1:0", "127.0.0.1:0"), std::pair("[::1]:0", "[::1]:0"),
                                         std::pair("[::ffff:127.0.0.1]:0", "127.0.0.1:0"),
                                         std::pair("127.0.0.1:0", "[::ffff:127.0.0.1]:0")));

}  // namespace
}  // namespace troupe::test
