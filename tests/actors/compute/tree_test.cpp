#include "actors/compute/tree.hpp"

#include <rapidcheck.h>

#include <bit>
#include <numeric>

#include "actors/coordinator/partitioner.hpp"
#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

/// Adds neighbours, level by level.
float pairwise(std::vector<float> values) {
  while (values.size() > 1) {
    std::vector<float> sums;
    for (std::size_t i = 0; i < values.size(); i += 2)
      sums.push_back(i + 1 < values.size() ? values[i] + values[i + 1] : values[i]);
    values = sums;
  }
  return values[0];
}

TEST(Tree, GivesTheSameBitsHoweverThePortionsAreShared) {
  EXPECT_TRUE(rc::check([](std::uint64_t seed) {
    Random random(seed);
    const std::vector<float> values = random_values(1 + random.below(70), random);
    std::vector<PartialSum> terms;
    std::vector<PartialSum> of_one_trainer;
    for (std::uint64_t portion = 0; portion < values.size(); ++portion) {
      PartialSum term{.portions = {portion, portion + 1}, .gradient = Floats::allocate(1), .training = {.samples = 1}};
      term.gradient.data()[0] = values[portion];
      push_and_merge(of_one_trainer, term, values.size());
      if (random.below(6) == 0 || portion + 1 == values.size())
        std::ranges::move(std::exchange(of_one_trainer, {}), std::back_inserter(terms));
    }
    std::ranges::shuffle(terms, random);
    put_in_order(terms, {0, values.size()});
    float sum = 0;
    sum_gradients(terms, 0, {&sum, 1});
    RC_ASSERT(sum == pairwise(values));
    RC_ASSERT(sum_losses(terms).training.samples == values.size());
  }));
}

TEST(Tree, RefusesAMissingOrDoubledPortion) {
  std::vector<PartialSum> doubled = {{.portions = {0, 2}}, {.portions = {1, 2}}};
  EXPECT_THROW(put_in_order(doubled, {0, 2}), Error);
  std::vector<PartialSum> missing = {{.portions = {0, 2}}};
  EXPECT_THROW(put_in_order(missing, {0, 3}), Error);
}

TEST(SharingPortions, PrefersWholeSubtreesUnlessThatIsMuchSlower) {
  EXPECT_THAT(share_portions(32, {{1}, {1}, {1}, {1}}), ElementsAre(8, 8, 8, 8));
  EXPECT_THAT(share_portions(32, {{1}, {1}, {1}, {1}, {1}}), ElementsAre(8, 8, 8, 4, 4));
  EXPECT_THAT(share_portions(32, {{1}, {1}, {1}}), ElementsAre(12, 12, 8));
  EXPECT_THAT(share_portions(16, {{0}, {1}, {3}}), ElementsAre(0, 4, 12));
  EXPECT_THAT(share_portions(16, {{1, 3}, {1}}), ElementsAre(4, 12));
  EXPECT_THAT(share_portions(2, {{1}, {1}, {1}}), ElementsAre(1, 1, 0));
}

TEST(SharingPortions, DealsEachOnceAndNoneToANodeWithoutTrainers) {
  EXPECT_TRUE(rc::check([] {
    auto trainers = *rc::gen::container<std::vector<std::uint32_t>>(rc::gen::inRange(0U, 5U));
    trainers.push_back(1);
    std::vector<Capacity> nodes;
    nodes.reserve(trainers.size());
    for (const std::uint32_t count : trainers) nodes.push_back({count, *rc::gen::inRange(1U, 4U)});
    const auto portions = *rc::gen::inRange<std::uint64_t>(1, 100000);
    const std::vector<std::uint64_t> counts = share_portions(portions, nodes);
    RC_ASSERT(std::accumulate(counts.begin(), counts.end(), std::uint64_t{0}) == portions);
    for (std::size_t node = 0; node < counts.size(); ++node) RC_ASSERT(trainers[node] > 0 || counts[node] == 0);
  }));
}

}  // namespace
}  // namespace troupe::test
