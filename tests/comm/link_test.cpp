#include "comm/link.hpp"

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
  Links() { sender->set_limits(limits, {}); }

  /// Moves a few bytes, as a socket would. `to` must have no payload waiting.
  static void carry(Link& from, Link& to) {
    const std::vector<std::span<const std::byte>> unsent = from.unsent();
    if (unsent.empty()) return;
    const std::size_t count = std::min({unsent[0].size(), to.room().size(), std::size_t{100'003}});
    std::copy_n(unsent[0].begin(), count, to.room().begin());
    to.add_received(count);
    from.add_sent(count);
  }

  Payload next() {
    while (true) {
      if (auto payload = receiver->receive()) return *payload;
      carry(*sender, *receiver);
      carry(*receiver, *sender);
      sender->receive();
    }
  }

  static constexpr Link::Limits limits{.bytes = 1000, .floats = 4'000'000};
  std::optional<Link> sender{limits};
  std::optional<Link> receiver{limits};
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
  receiver.emplace(limits).set_limits({.bytes = 1000}, {});
  sender->send_heartbeat();
  sender->send({"after"});
  EXPECT_EQ(next().bytes, "after");
}

TEST_F(Links, LetASmallParcelOvertakeALargeOne) {
  const Floats large = ramp(3'000'001);
  sender->send({"large", {large, ramp(5)}});
  carry(*sender, *receiver);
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
    carry(*sender, *receiver);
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
