// What the actors do with cards and NCCL groups, where it takes a pretended GPU to see or provoke it.

#include "tests/gpu/pretended.hpp"

#include "tests/gpu/support.hpp"

namespace troupe::test {
namespace {

const RuntimeOptions with_nccl{.device = "cuda", .exchange = Exchange::nccl};

class Pretended : public testing::Test {
 protected:
  void SetUp() override {
    pretence.failures = pretence.gradients = 0;
    pretence.group_sizes.clear();
    pretence.cards_made.clear();
  }
  void TearDown() override { EXPECT_EQ(pretence.connected, 0); }
};

Job counting_to(std::optional<std::uint64_t> steps) {
  Job job = counting_job();
  job.steps = steps;
  return job;
}

void expect_every_step_once(const Result& result) {
  EXPECT_THAT(to_vector(result.model.values()), ElementsAre(static_cast<float>(result.steps)));
}

TEST_F(Pretended, CardsWithoutAPortionStillTakePartInTheSum) {
  const Result result = Cluster({2, 4, 1}, with_nccl).run(counting_to(25));
  EXPECT_EQ(result.stop.detail, "25 steps");
  expect_every_step_once(result);
  EXPECT_THAT(pretence.group_sizes, ElementsAre(7));
}

TEST_F(Pretended, TheGroupIsBuiltAgainWhenNodesGoAndCome) {
  Cluster cluster({1, 2}, with_nccl);
  const troupe::Run first = cluster[0].start(counting_to(std::nullopt));
  const troupe::Run second = cluster[1].start(counting_to(std::nullopt));
  const auto trains_with_ranks = [&](std::uint32_t ranks) {
    const auto is_formed = [&] {
      const std::scoped_lock lock(pretence.mutex);
      return !pretence.group_sizes.empty() && pretence.group_sizes.back() == ranks;
    };
    return eventually(is_formed) &&
           eventually([&, step = first.snapshot().step()] { return first.snapshot().step() > step + 1; });
  };
  ASSERT_TRUE(trains_with_ranks(3));
  second.leave();
  ASSERT_TRUE(trains_with_ranks(1));
  Runtime newcomer({.device = "cuda", .exchange = Exchange::nccl, .join = cluster[0].address()});
  const troupe::Run third = newcomer.start(counting_to(std::nullopt));
  ASSERT_TRUE(trains_with_ranks(5));
  first.stop();
  expect_every_step_once(first.wait());
  expect_every_step_once(third.wait());
  EXPECT_THAT(pretence.group_sizes, ElementsAre(3, 1, 5));
}

TEST_F(Pretended, AFailedSumFreesTheWaitingRanksAndIsTriedAgain) {
  Job job = counting_to(9);
  add_hooks(job).step = [](const StepEvent& event, Control&) { pretence.failures = event.step % 3 == 2 ? 2 : 0; };
  const Result result = Cluster({2, 1}, with_nccl).run(job);
  EXPECT_EQ(result.stop.detail, "9 steps");
  EXPECT_EQ(result.repeated_steps, 6);
  expect_every_step_once(result);
}

TEST_F(Pretended, SumsThatKeepFailingEndTheRunWithTheCause) {
  pretence.failures = 1000;
  const Result result = Cluster({1, 1}, with_nccl).run(counting_to(9));
  EXPECT_THAT(result.stop.detail, testing::ContainsRegex("NCCL failed on node 0.*a pretended fault"));
  expect_every_step_once(result);
}

TEST_F(Pretended, ANodeWithAnotherExchangeIsRefused) {
  Cluster cluster({1, 1}, with_nccl);
  const troupe::Run waiting = cluster[0].start(counting_to(1));
  Runtime other({.device = "cuda", .join = cluster[0].address()});
  EXPECT_THAT(other.start(counting_to(1)).wait().stop.detail, HasSubstr("exchange"));
}

TEST_F(Pretended, ACardBeginsTheNextStepBeforeThisOneIsCommittedAndRepeatsNothing) {
  Job job = network_job();
  job.topology = Sync{.portions = 1};
  std::vector<int> begun;
  add_hooks(job).step = [&](const StepEvent&, Control&) { begun.push_back(pretence.gradients); };
  // With one thread, the order of the tasks is fixed.
  ASSERT_TRUE(Cluster({1}, {.device = "cuda", .feeders = 0}).run(job).ok());
  EXPECT_THAT(std::span(begun).first(7), ElementsAre(2, 3, 4, 5, 6, 6, 8));
  EXPECT_EQ(pretence.gradients, 18);
}

TEST_F(Pretended, ProcessesDivideTheCards) {
  const auto cards_of = [](const char* device, MachineShare share) {
    pretence.cards_made.clear();
    EXPECT_TRUE(Runtime({.device = device, .share = share}).start(counting_to(1)).wait().ok());
    return pretence.cards_made;
  };
  EXPECT_THAT(cards_of("cuda", {}), ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(cards_of("cuda", {1, 2}), ElementsAre(2, 3));
  EXPECT_THAT(cards_of("cuda:3,1", {1, 2}), ElementsAre(1));
  EXPECT_THAT(cards_of("cuda:3,1", {2, 3}), ElementsAre(3));
}

TEST_F(Pretended, ProcessesThatWouldShareACardAreRefusedNcclAtOnce) {
  const auto refusal_of = [](const char* device, MachineShare share) {
    return refusal([&] { const Runtime runtime({.device = device, .exchange = Exchange::nccl, .share = share}); });
  };
  EXPECT_THAT(refusal_of("cuda", {0, 5}), HasSubstr("5 processes share 4 cards"));
  EXPECT_THAT(refusal_of("cuda:2", {1, 2}), HasSubstr("2 processes share 1 card"));
  EXPECT_EQ(refusal_of("cuda", {3, 4}), "(it was accepted)");
}

}  // namespace
}  // namespace troupe::test
