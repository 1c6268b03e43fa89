#include <algorithm>
#include <cmath>

#include "core/tensors.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/slopes.hpp"

namespace troupe::test {
namespace {

std::vector<Policy> two_policies() { return {{"red", 1, {linear(2)}}, {"blue", 2, {linear(3), tanh(), linear(3)}}}; }

/// Red is paid for action 1. Blue plays one episode in four, and is paid for action 2.
void play(Episode& episode) {
  Agent& red = episode.add_agent("red");
  red.reward(red.act(std::array{1.0F}) == 1 ? 1 : 0);
  episode.record("dice", static_cast<double>(episode.random().below(6)));
  if (episode.random().below(4) > 0) return;
  Agent& blue = episode.add_agent("blue");
  blue.reward(blue.act(std::array{1.0F, -1.0F}) == 2 ? 1 : 0);
}

Job bandit_job() {
  return {.model = simulator({.policies = two_policies(), .play = play}),
          .validation = episodes(40),
          .steps = 60,
          .batch = 32,
          .validate_every = 20,
          .optimizer = Adam{.lr = 0.05},
          .topology = Sync{2}};
}

TEST(Simulator, TrainsSeveralPoliciesInEveryTopology) {
  for (const Topology& topology :
       {Topology(Sync{2}), Topology(ParameterServer{}), Topology(Population{.members = 2})}) {
    Job job = bandit_job();
    job.topology = topology;
    const Scores scores = run(job, {1, 1}).validation.value();
    EXPECT_EQ(scores["red.return"], 1);
    EXPECT_EQ(scores["blue.return"], 1);
    EXPECT_EQ(scores["loss"], -1);
  }
}

TEST(Simulator, RecordsAreMergedAlikeOnAnyPlacement) {
  Job job = bandit_job();
  job.topology = Sync{8};
  Summary by_steps;
  add_hooks(job).step = [&](const StepEvent& event, auto&) {
    if (event.step > 40) by_steps.add(event.records.at("dice"));
  };
  const Evaluation last = run(job, {1}).evaluations.back();
  EXPECT_EQ(last.records.at("dice"), by_steps);
  EXPECT_THAT(by_steps, testing::FieldsAre(20 * 32, testing::DoubleNear(20 * 32 * 2.5, 150), 0, 5));
  EXPECT_EQ(last["train_return"], last.records.at("return").mean());
  EXPECT_EQ(run(job, {2, 1, 3}).evaluations.back().records, last.records);
}

TEST(Simulator, TheTestModeLogsWithoutLearningAndTestEpisodesAreFresh) {
  Job job = bandit_job();
  job.steps = 0;
  job.test = job.validation;
  const Result first = run(job);
  EXPECT_NE(first.test.value()["dice"], first.validation.value()["dice"]);
  job.steps = 20;
  job.learn = false;
  const Result watched = run(job, {1, 1});
  EXPECT_EQ(to_vector(watched.model.values()), to_vector(first.model.values()));
  EXPECT_EQ(watched.evaluations.back().records.at("dice").count, 20 * 32);
}

TEST(Simulator, AgentsKeepTheirOwnOutputsWhichGiveNoGradient) {
  Job job = bandit_job();
  job.model =
      simulator({.policies = two_policies(),
                 .play =
                     [](Episode& episode) {
                       const std::span<const float> one = episode.add_agent("red").outputs(std::array{1.0F});
                       episode.record("gap", std::abs(one[0] - episode.add_agent("red").outputs(std::array{-1.0F})[0]));
                     },
                 .scores = {{"gap", true}}});
  EXPECT_THAT(run(job).stop.detail, HasSubstr("needs Evolution or Truncation"));
  job.topology = Population{.strategy = Evolution{}, .metric = "train_gap"};
  EXPECT_GT(run(job).validation.value()["gap"], 3);
}

/// Every portion's mean gradient is -1 for "a", but only the portion with sample 0 uses "b", and none uses "c".
class ThreePolicies final : public Model {
 public:
  [[nodiscard]] ModelSpec spec() const override {
    return {.tensors = {{"a.w", {1}}, {"b.w", {1}}, {"c.w", {1}}}, .policies = {"a", "b", "c"}};
  }
  void initialize(std::span<float> weights, Random& /*random*/) const override { weights[2] = 5; }
  double gradient(Pass& pass, std::span<float> gradient) override {
    gradient[0] = -static_cast<float>(pass.weight);
    pass.policy_weights["b"] = pass.batch.dense("input")[0] == 0 ? 2 : 0;
    gradient[1] = -3 * static_cast<float>(pass.policy_weights["b"]);
    pass.policy_weights["c"] = 0;
    return 0;
  }
};

TEST(Policies, EachIsAveragedOverThePortionsThatUsedIt) {
  for (const Topology& topology :
       {Topology(Sync{4}), Topology(ParameterServer{.mode = ParameterServer::Mode::sync, .portions = 4}),
        Topology(Population{.strategy = Restarts{}, .members = 1, .portions = 4})}) {
    const Job job{.model = [] { return std::make_unique<ThreePolicies>(); },
                  .train = numbered(32),
                  .steps = 2,
                  .batch = 16,
                  .shuffle = false,
                  .optimizer = Sgd{.lr = 1, .weight_decay = 0.5},
                  .topology = topology};
    EXPECT_THAT(to_vector(run(job, {2, 1}).model.values()), ElementsAre(1.5, 3, 5));
  }
}

TEST(Policies, ThePolicyGradientIsThatOfItsLossAndLeavesOutOldMoves) {
  const std::unique_ptr<Model> model = policy_gradient(two_policies(), {.entropy = 0.3, .max_age = 5})();
  Random random(1);
  Batch moves(move_schema(two_policies()), 4);
  std::ranges::copy(random_values(8, random), moves.dense("input").begin());
  std::ranges::copy(random_values(4, random), moves.dense("advantage").begin());
  std::ranges::copy(std::array{0, 1, 1, 1}, moves.integers("policy").begin());
  std::ranges::copy(std::array{1, 2, 0, 1}, moves.integers("action").begin());
  std::ranges::copy(std::array{9, 9, 4, 3}, moves.integers("step").begin());
  std::vector<float> weights = random_values(total_size(model->spec().tensors), random);
  std::vector<float> gradient(weights.size());
  Pass pass{.weights = weights, .batch = moves, .training = true, .step = 10};
  model->gradient(pass, gradient);
  EXPECT_THAT(pass.policy_weights, ElementsAre(testing::Pair("blue", 2), testing::Pair("red", 1)));
  EXPECT_EQ(pass.records.at("age").max, 6);
  expect_slopes(weights, gradient, [&] { return model->score(pass); });
}

TEST(Policies, APlayerFindsItsOwnWeightsAndDrawsByTheSoftmax) {
  const Weights weights({{"other", {3}}, {"red.0.weight", {2, 1}}, {"red.0.bias", {2}}}, {9, 9, 9, 0, 1, 0, 0});
  Player red(two_policies()[0]);
  EXPECT_THAT(to_vector(red.outputs(weights, std::array{2.0F})), ElementsAre(0, 2));
  Random random(1);
  std::size_t ones = 0;
  for (int i = 0; i < 4000; ++i) ones += red.act(weights, std::array{std::log(3.0F)}, random);
  EXPECT_NEAR(static_cast<double>(ones), 3000, 100);
  EXPECT_THAT(refusal([&] { Player(two_policies()[1]).outputs(weights, std::array{1.0F, 1.0F}); }),
              HasSubstr("the policy \"blue\""));
}

TEST(Follower, SeesWholeWeightsInOrderAndTheLastOnes) {
  Job job = counting_job();
  job.steps = 3000;
  Runtime runtime({.trainers = 1});
  const troupe::Run run = runtime.start(job);
  Follower follower = run.follow();
  for (std::uint64_t step = 0; step < 3000;) {
    const Weights& weights = follower.latest();
    ASSERT_GE(weights.step(), std::exchange(step, weights.step()));
    ASSERT_TRUE(weights.empty() || weights["w"][0] == static_cast<float>(step));
  }
  EXPECT_TRUE(run.wait().ok());
  EXPECT_EQ(run.follow().latest().step(), 3000);
}

TEST(Changes, TakeEffectAfterTheirStep) {
  Job job = counting_job();
  job.steps = 3;
  job.optimizer = Sgd{.lr = 5, .momentum = 0.5};
  job.changes = {{0, {{"optimizer.lr", 1}}}, {2, {{"optimizer.lr", 8}, {"optimizer.momentum", 0.25}}}};
  EXPECT_EQ(run(job, {1, 1}).model["w"][0], 1 + 1.5 + (8 * 1.375));

  job = network_job();
  job.changes[0]["model.layers[5].p"] = 0.6;
  const Result changed = run(job);
  job.changes.clear();
  EXPECT_NE(to_vector(run(job).model.values()), to_vector(changed.model.values()));
}

}  // namespace
}  // namespace troupe::test
