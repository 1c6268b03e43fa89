#include "comm/link.hpp"

#include <sys/socket.h>

#include <bit>
#include <cmath>
#include <limits>

#include "actors/messages.hpp"
#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

Floats ramp(std::size_t size) {
  Floats values = Floats::allocate(size);
  for (std::size_t i = 0; i < size; ++i) values.data()[i] = static_cast<float>(i);
  return values;
}

class Links : public testing::Test {
 protected:
  Links() {
    std::array<int, 2> ends{};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data());
    sender.emplace(std::make_unique<Channel>(Descriptor(ends[0])), limits);
    receiver.emplace(std::make_unique<Channel>(Descriptor(ends[1])), limits);
    sender->set_limits(limits, {});
  }

  Payload next() {
    while (true) {
      sender->flush();
      if (auto payload = receiver->receive()) return *payload;
      receiver->flush();
      sender->receive();
    }
  }

  static constexpr Link::Limits limits{.bytes = 1000, .floats = 4'000'000};
  std::optional<Link> sender;
  std::optional<Link> receiver;
};

TEST_F(Links, CarryEveryFloatBitForBit) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  const std::vector<float> awkward = {std::nanf("7"), infinity, -infinity, 1e-40F, -0.0F};
  const Floats gradient = Floats::allocate(awkward.size());
  std::ranges::copy(awkward, gradient.data());
  const PartialSum term{.gradient = gradient, .training = {.weight = HUGE_VAL, .loss = NAN}};
  Codec codec;
  add_common_messages(codec);
  sender->send(codec.encode({{Role::averager}, ReducedSlice{.sum = term}}));

  const PartialSum received = std::any_cast<ReducedSlice>(codec.decode(next()).body).sum;
  for (std::size_t i = 0; i < awkward.size(); ++i) {
    EXPECT_EQ(std::bit_cast<std::uint32_t>(received.gradient.data()[i]), std::bit_cast<std::uint32_t>(awkward[i]));
  }
  EXPECT_TRUE(std::isnan(received.training.loss));
  EXPECT_EQ(received.training.weight, infinity);
}

TEST_F(Links, TakeHeartbeatsOnlyAfterTheGreetingEvenIfTheyTakeNoTensors) {
  sender->send_heartbeat();
  EXPECT_THROW(next(), Error);
  sender->set_limits({.bytes = 1000}, {});
  receiver->send_heartbeat();
  receiver->send({"after"});
  receiver->flush();
  EXPECT_EQ(sender->receive().value().bytes, "after");
}

TEST_F(Links, LetASmallParcelOvertakeALargeOne) {
  const Floats large = ramp(3'000'001);
  sender->send({"large", {large, ramp(5)}});
  sender->flush();
  sender->send({"small"});
  EXPECT_EQ(next().bytes, "small");
  const Payload payload = next();
  EXPECT_EQ(payload.bytes, "large");
  EXPECT_TRUE(std::ranges::equal(payload.tensors.at(0).span(), large.span()));
  EXPECT_THAT(to_vector(payload.tensors.at(1).span()), ElementsAre(0, 1, 2, 3, 4));
}

TEST_F(Links, SendNoMoreThanTheCredit) {
  sender->send({"", {ramp(3'000'000)}});
  // The receiver reads, but its grants never leave.
  for (int i = 0; i < 1000; ++i) {
    sender->flush();
    EXPECT_FALSE(receiver->receive());
  }
  EXPECT_NEAR(static_cast<double>(receiver->bytes_received()), Link::credit_bytes, 200);
}

TEST_F(Links, RefuseAnOversizedMessage) {
  sender->send({std::string(limits.bytes + 1, 'x')});
  EXPECT_THAT([&] { next(); }, testing::ThrowsMessage<Error>(HasSubstr("too large")));
}

TEST_F(Links, RefuseAnOversizedTensor) {
  sender->send({"", {ramp(limits.floats), ramp(1)}});
  EXPECT_THAT([&] { next(); }, testing::ThrowsMessage<Error>(HasSubstr("too large")));
}

}  // namespace
}  // namespace troupe::test
