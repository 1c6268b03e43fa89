#include <cmath>

#include "core/archive.hpp"
#include "core/state.hpp"
#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

LossSums tally_of(const std::vector<float>& logits, const std::vector<float>& targets,
                  const std::vector<float>& weights) {
  const Batch batch = all_of(arrays({{"target", {targets}}, {"weight", {weights}}}));
  return {.samples = batch.size(), .rankings = {{"auc", Ranking(auc()->to_rank(logits, batch))}}};
}

double auc_of(const LossSums& tally) { return auc()->value_of_ranks(tally.rankings.at("auc").sorted()); }

TEST(Rankings, TheyTravelAndAddUpWithWeightsAndTies) {
  LossSums sum = tally_of({-INFINITY, 1, 2}, {0, 1, 0}, {1, 2, 3});
  LossSums received;
  unpack(pack(tally_of({2, INFINITY}, {1, 1}, {4, 0.5})), received);
  sum += received;
  EXPECT_EQ(sum.samples, 5);
  EXPECT_DOUBLE_EQ(auc_of(sum), ((2 * 1) + (4 * (1 + 1.5)) + (0.5 * 4)) / (6.5 * 4));
  EXPECT_TRUE(std::isnan(auc_of(sum += tally_of({NAN}, {1}, {1}))));
}

}  // namespace
}  // namespace troupe::test
