// Metrics and schedules against their definitions. The system tests hold the optimizers against PyTorch.

#include <cmath>

#include "models/schedules.hpp"
#include "tests/support/checks.hpp"
#include "troupe/loss.hpp"

namespace troupe::test {
namespace {

using testing::DoubleNear;

double measure(const Metric& metric, const std::vector<float>& outputs, const std::vector<float>& targets,
               const std::vector<float>& weights) {
  Batch batch({{"target"}, {"weight"}}, targets.size());
  std::ranges::copy(targets, batch.dense("target").begin());
  std::ranges::copy(weights, batch.dense("weight").begin());
  std::vector<double> sums(metric.sum_count());
  metric.add(outputs, batch, sums);
  return metric.value(sums);
}

TEST(Accuracy, WeighsClassesAndLogits) {
  EXPECT_DOUBLE_EQ(measure(*accuracy(), {1, 2, 5, 4, NAN, NAN}, {1, 1, 0}, {1, 2, 1}), 0.25);
  EXPECT_DOUBLE_EQ(measure(*accuracy(), {0.2F, -3, 1}, {1, 0, 0}, {1, 2, 1}), 0.75);
}

TEST(Auc, CountsOrderedPairs) {
  for (const float spread : {0.05F, 1.0F, 20.0F}) {
    Random random(3);
    std::vector<float> logits;
    std::vector<float> targets;
    std::vector<float> weights;
    for (int i = 0; i < 1000; ++i) {
      logits.push_back(spread * (random.normal() + targets.emplace_back(static_cast<float>(random.below(2)))));
      weights.push_back(random.uniform());
    }
    double ordered = 0;
    double all = 0;
    for (std::size_t positive = 0; positive < logits.size(); ++positive) {
      for (std::size_t negative = 0; negative < logits.size(); ++negative) {
        const double pair = targets[positive] * (1 - targets[negative]) * weights[positive] * weights[negative];
        all += pair;
        ordered += logits[positive] > logits[negative] ? pair : 0;
      }
    }
    EXPECT_NEAR(measure(*auc(), logits, targets, weights), ordered / all, 2e-4);
  }
  EXPECT_DOUBLE_EQ(measure(*auc(), {INFINITY, INFINITY}, {0, 1}, {1, 1}), 0.5);
  EXPECT_TRUE(std::isnan(measure(*auc(), {NAN, 1}, {0, 1}, {1, 1})));
}

std::vector<double> scales(const Schedule& schedule, const Warmup& warmup, const std::vector<std::uint64_t>& updates) {
  std::vector<double> values;
  values.reserve(updates.size());
  for (const std::uint64_t t : updates) values.push_back(rate_scale(schedule, warmup, {t, t / 10, 100}));
  return values;
}

auto are(const std::vector<double>& expected) { return testing::Pointwise(DoubleNear(1e-12), expected); }

TEST(Schedules, FollowTheirFormulas) {
  EXPECT_THAT(scales(ConstantRate{}, {}, {0, 99}), are({1, 1}));
  EXPECT_THAT(scales(StepDecay{.gamma = 0.5, .every_steps = 3}, {}, {2, 3, 7}), are({1, 0.5, 0.25}));
  EXPECT_THAT(scales(StepDecay{.at_epochs = {1, 3}}, {}, {9, 10, 30}), are({1, 0.1, 0.01}));
  EXPECT_THAT(scales(Cosine{}, {}, {0, 50, 100}), are({1, 0.5, 0}));
  EXPECT_THAT(scales(Cosine{.steps = 30, .final_scale = 0.2}, {.steps = 10}, {5, 10, 20, 90}), are({0.5, 1, 0.6, 0.2}));
  EXPECT_THAT(scales(ConstantRate{}, {.steps = 4, .start_scale = 0.2}, {0, 1, 4}), are({0.2, 0.4, 1}));
  EXPECT_THAT(scales(InverseTime{0.5}, {}, {0, 6}), are({1, 0.25}));
  EXPECT_THAT(scales(Noam{.d_model = 4, .warmup_steps = 16}, {}, {0, 8, 16, 100}), are({0, 0.0625, 0.125, 0.05}));
}

}  // namespace
}  // namespace troupe::test
