#include "actors/topologies/population/strategies.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "models/population/noise.hpp"
#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

std::vector<Standing> ranked(const std::vector<double>& scores, bool higher_is_better = true) {
  std::vector<Standing> standings;
  standings.reserve(scores.size());
  for (const double score : scores)
    standings.push_back({.member = static_cast<std::uint32_t>(standings.size()), .score = score});
  rank(standings, higher_is_better);
  return standings;
}

TEST(Strategies, NanIsLastAndNeverDonatesInAnyOrder) {
  const std::array<double, 4> scores = {0.9, NAN, 0.1, 0.5};
  std::array<std::size_t, 4> order = {0, 1, 2, 3};
  for (bool more = true; more; more = std::ranges::next_permutation(order).found) {
    const std::vector given = {scores.at(order[0]), scores.at(order[1]), scores.at(order[2]), scores.at(order[3])};
    const auto score_is = [](double score) {
      return testing::Field(&Standing::score, testing::NanSensitiveDoubleEq(score));
    };
    EXPECT_THAT(ranked(given), ElementsAre(score_is(0.9), score_is(0.5), score_is(0.1), score_is(NAN)));
    EXPECT_THAT(ranked(given, false), ElementsAre(score_is(0.1), score_is(0.5), score_is(0.9), score_is(NAN)));
    Random random(1);
    const auto replacements = make_selection_rule(Pbt{})->select(ranked(given), {}, random);
    ASSERT_EQ(replacements.size(), 1);
    EXPECT_TRUE(std::isnan(given[replacements[0].member]));
    EXPECT_EQ(given[replacements[0].donor], 0.9);
  }
}

TEST(Strategies, AllThatAreNotFitAreReplacedIfAnyIs) {
  Random random(1);
  for (const Strategy& strategy : {Strategy(Pbt{0.5}), Strategy(Truncation{})}) {
    const auto rule = make_selection_rule(strategy);
    EXPECT_THAT(rule->select(ranked({NAN, NAN, NAN, NAN}), {}, random), testing::IsEmpty());
    EXPECT_THAT(
        rule->select(ranked({NAN, INFINITY, 1, NAN}), {}, random),
        testing::AllOf(testing::SizeIs(3), testing::Each(testing::Field(&SelectionRule::Replacement::donor, 2))));
  }
}

TEST(Strategies, TruncationPairsTheWorstWithTheBest) {
  Random random(1);
  const auto replacement = [](int member, int donor) { return testing::FieldsAre(member, donor, testing::_, 0.25); };
  EXPECT_THAT(make_selection_rule(Truncation{2, 0.25})->select(ranked({3, 1, 5, 2, 4}), {}, random),
              ElementsAre(replacement(1, 2), replacement(3, 4)));
}

TEST(Dimensions, MutationsKeepTheirBoundsAndTypeAndLeaveTheEnds) {
  Random random(1);
  for (const Dimension& dimension :
       {Dimension{0, 1}, {1e-5, 0.1, true}, {-1, 1}, {-3, -2}, {0, 2, false, true}, {1, 1000, true, true}}) {
    for (const double end : {dimension.min, dimension.max}) {
      std::set<double> seen;
      double value = end;
      for (int i = 0; i < 1000; ++i) seen.insert({value = dimension.perturb(value, random), dimension.draw(random)});
      EXPECT_GE(*seen.begin(), dimension.min);
      EXPECT_LE(*seen.rbegin(), dimension.max);
      EXPECT_TRUE(!dimension.integer ||
                  std::ranges::all_of(seen, [](double each) { return each == std::round(each); }));
      seen.clear();
      for (int i = 0; i < 20; ++i) seen.insert(dimension.perturb(end, random));
      EXPECT_EQ(seen.size(), 2) << end;
    }
  }
}

TEST(Dimensions, AListStepsToANeighbourAndDrawsAreEven) {
  Random random(1);
  const Dimension list{.values = {8, 1, 4, 2}};
  std::set<double> neighbours;
  for (int i = 0; i < 20; ++i) neighbours.insert(list.perturb(4, random));
  EXPECT_THAT(neighbours, ElementsAre(1, 2));
  int small = 0;
  int top = 0;
  for (int i = 0; i < 3000; ++i) {
    small += Dimension{1e-3, 1, true}.draw(random) < 1e-2 ? 1 : 0;
    top += Dimension{1, 3, false, true}.draw(random) == 3 ? 1 : 0;
  }
  EXPECT_NEAR(small, 1000, 100);
  EXPECT_NEAR(top, 1000, 100);
}

TEST(Noise, IsNearlyNormalHoweverTheVectorIsCutAndSparesUntrainedTensors) {
  constexpr std::size_t size = 100000;
  const std::vector<Tensor> tensors = {{"w", {size}}, {"mean", {5}, false}};
  std::vector<float> whole(size + 5);
  std::vector<float> in_parts(size + 5);
  add_noise(tensors, {0, size + 5}, Random(1), 2, whole);
  for (std::uint64_t part = 0; part < 7; ++part)
    add_noise(tensors, Range{0, size + 5}.part(part, 7), Random(1), 2, in_parts);
  EXPECT_EQ(whole, in_parts);
  EXPECT_EQ(whole.back(), 0);
  EXPECT_NEAR(static_cast<double>(std::ranges::count_if(whole, [](float value) { return value > 2; })) / size, 0.1587,
              0.006);
  EXPECT_NEAR(static_cast<double>(std::ranges::count_if(whole, [](float value) { return value < -4; })) / size, 0.0228,
              0.003);
}

}  // namespace
}  // namespace troupe::test
