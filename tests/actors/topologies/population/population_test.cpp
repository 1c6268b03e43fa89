#include <algorithm>
#include <cmath>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

constexpr const char* dropout_rate = "model.layers[5].p";

Job pbt_job() {
  Job job = network_job();
  job.topology = Population{.members = 5,
                            .interval = 4,
                            .search = {{"optimizer.lr", {1e-4, 0.1, true}},
                                       {"optimizer.beta1", {.values = {0.5, 0.9}}},
                                       {dropout_rate, {0, 0.5}}},
                            .portions = 3};
  return job;
}

/// Without what depends on the cluster.
std::string outcome_of(Result result) {
  result.train_seconds = 0;
  result.nodes.clear();
  return to_json(result) + testing::PrintToString(to_vector(result.model.values()));
}

TEST(Population, EndsInTheSameBitsOnAnyPlacement) {
  for (const Strategy& strategy : {Strategy(Pbt{}), Strategy(Truncation{}), Strategy(Restarts{})}) {
    Job job = pbt_job();
    job.test = job.validation;
    auto& population = std::get<Population>(job.topology);
    population.strategy = strategy;
    if (std::holds_alternative<Truncation>(strategy)) population.search.clear();
    const Result alone = run(job, {1});
    EXPECT_EQ(alone.samples, 5 * 3 * 203);
    for (const Nodes& nodes : {Nodes{3}, Nodes{0, 1, 2}, Nodes{1, 7}})
      EXPECT_EQ(outcome_of(run(job, nodes)), outcome_of(alone));
  }
}

TEST(Population, ResumesFromAnyStepAsIfItHadNotStopped) {
  const Result unbroken = run(pbt_job());
  for (const std::uint64_t steps : {0, 4, 6, 17}) {
    const Scratch scratch;
    Job job = pbt_job();
    job.steps = steps;
    job.listeners = {checkpoints({.folder = scratch.path()})};
    run(job, {0, 1, 1});
    job = pbt_job();
    job.resume = latest_checkpoint(scratch.path());
    EXPECT_EQ(outcome_of(run(job, {1, 1})), outcome_of(unbroken)) << steps;
  }
}

TEST(Population, TheWinnersLineageIsAPlainJob) {
  std::size_t longest = 0;
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    Job job = pbt_job();
    job.seed = seed;
    job.schedule = Cosine{};
    const Result result = run(job);
    longest = std::max(longest, result.lineage.size());
    const Result replayed = run(replay(job, result), {2, 1});
    EXPECT_EQ(to_vector(replayed.model.values()), to_vector(result.model.values()));
    EXPECT_EQ(replayed.validation.value().values, result.validation.value().values);
  }
  EXPECT_GT(longest, 1);
}

/// After step 2, member 0 becomes member 1 with the rate 100.
class CopyOnce final : public SelectionRule {
 public:
  [[nodiscard]] Start start(std::uint32_t member, const SearchSpace& /*space*/, Random& /*random*/) const override {
    return {{{"optimizer.lr", member + 1}}};
  }
  [[nodiscard]] std::vector<Replacement> select(std::span<const Standing> ranked, const SearchSpace& /*space*/,
                                                Random& /*random*/) const override {
    if (ranked[0].evaluation.step != 2) return {};
    return {{0, 1, {{"optimizer.lr", 100}}}};
  }
};

TEST(Population, ACopyHasItsDonorsStateAndReallyUsesItsNewRateAlsoAcrossAResume) {
  Job job = counting_job();
  job.optimizer = Sgd{.momentum = 0.5};
  job.topology = Population{.strategy = std::make_shared<CopyOnce>(), .members = 2, .interval = 2, .keep = 2};
  job.steps = 3;
  std::optional<Checkpoint> saved;
  capture_checkpoint(job, 2, saved);
  for (int time = 0; time < 2; ++time) {
    const Result result = Cluster({0, 1, 1}).run([&](std::size_t) { return job; })[0];
    // The velocity is 1, 1.5 and 1.75.
    EXPECT_EQ(result.leaderboard.at(0).weights["w"][0], (2 * 2.5) + (100 * 1.75));
    EXPECT_EQ(result.leaderboard.at(1).weights["w"][0], 2 * 4.25);
    const auto stretch = [](std::uint32_t member, std::uint64_t step, double lr) {
      return testing::FieldsAre(member, step, testing::_, ElementsAre(testing::Pair("optimizer.lr", lr)), 0);
    };
    EXPECT_THAT(result.leaderboard[0].lineage, ElementsAre(stretch(1, 0, 2), stretch(0, 2, 100)));
    job.resume = saved;
  }
}

TEST(Population, AGridHasEachCombinationOnceWithTheJobsSeed) {
  Job job = counting_job();
  job.model = model_of([](Pass& pass, std::span<float> gradient) {
    gradient[0] = static_cast<float>(-pass.weight * pass.hyperparameters.at("slope"));
    return -pass.weights[0] * pass.weight;
  });
  job.hyperparameters = {{"slope", 1}};
  job.steps = 1;
  job.topology =
      Population{.strategy = Grid{},
                 .search = {{"optimizer.lr", {.values = {1, 10}}}, {"slope", {.min = 1, .max = 3, .integer = true}}}};
  const Scratch scratch;
  job.model_file = scratch / "model.safetensors";
  const Result result = run(job, {1, 1});
  std::vector<float> weights;
  for (const Standing& standing : result.leaderboard) {
    weights.push_back(
        load_weights(scratch / ("model.members/" + std::to_string(standing.member) + ".safetensors"))["w"][0]);
    EXPECT_EQ(standing.lineage.at(0).seed, job.seed);
  }
  EXPECT_THAT(weights, ElementsAre(30, 20, 10, 3, 2, 1));
  EXPECT_EQ(name_of(result.leaderboard[0]), "5 optimizer.lr=10 slope=3");
}

/// A noisy bowl: a high rate gets there, and only a low one stays at the bottom.
Job noisy_bowl(std::uint64_t seed, const Strategy& strategy, Dimension rates) {
  const auto descend = [](Pass& pass, std::span<float> gradient) {
    double loss = 0;
    for (std::size_t i = 0; i < gradient.size(); ++i) {
      const float error = pass.weights[i] - 10;
      gradient[i] = error + pass.random.normal();
      loss += error * error;
    }
    return loss;
  };
  return {.model = model_of(descend, 50),
          .validation = episodes(1),
          .steps = 200,
          .batch = 1,
          .seed = seed,
          .optimizer = Sgd{},
          .topology = Population{
              .strategy = strategy, .members = 8, .interval = 10, .search = {{"optimizer.lr", std::move(rates)}}}};
}

TEST(Population, PbtBeatsTheBestFixedRateAtEqualCompute) {
  for (std::uint64_t seed = 0; seed < 5; ++seed) {
    const Result tuned = run(noisy_bowl(seed, Pbt{}, {0.002, 0.5, true}));
    // These lie closely around the best fixed rate, which is about 0.027.
    const Result fixed = run(noisy_bowl(seed, Grid{}, {.values = {0.01, 0.02, 0.024, 0.028, 0.032, 0.04, 0.06, 0.2}}));
    EXPECT_EQ(tuned.samples, fixed.samples);
    EXPECT_LT(tuned.validation.value()["loss"], fixed.validation.value()["loss"]) << seed;
    EXPECT_EQ(fixed.leaderboard[0].settings.at("optimizer.lr"), 0.028);
  }
}

TEST(Population, EvolutionStepsAlongMirroredNoiseByCentredRanks) {
  std::vector<std::vector<float>> tried;
  Job job{
      .model = model_of([&](Pass& pass, auto) { return double{tried.emplace_back(to_vector(pass.weights))[0]}; }, 2000),
      .steps = 1,
      .batch = 1,
      .optimizer = Sgd{.lr = 1},
      .topology = Population{.strategy = Evolution{0.5}, .members = 4}};
  const Result result = run(job, {1});
  ASSERT_EQ(tried.size(), 4);
  std::ranges::sort(tried);
  std::vector<float> expected;
  double squares = 0;
  for (std::size_t i = 0; i < 2000; ++i) {
    EXPECT_EQ(tried[0][i], -tried[3][i]);
    squares += tried[0][i] * tried[0][i];
    const float weighted = (tried[0][i] / 2) + (tried[1][i] / 6) - (tried[2][i] / 6) - (tried[3][i] / 2);
    expected.push_back(weighted / (4 * 0.5F * 0.5F));
  }
  EXPECT_NEAR(std::sqrt(squares / 2000), 0.5, 0.025);
  EXPECT_THAT(to_vector(result.model.values()), near(expected, 1e-5F));
}

TEST(Population, UnderEvolutionOnlyScoresTravelAndBadMembersRankLast) {
  Job job{.model = model_of(
              [](Pass& pass, auto) -> double {
                if (pass.weights[1] > 0.1F) throw std::runtime_error("too far");
                return pass.weights[2] > 0.1F ? NAN : std::abs(pass.weights[0] - 1);
              },
              3),
          .steps = 150,
          .batch = 1,
          .optimizer = Adam{.lr = 0.02},
          .topology = Population{.strategy = Evolution{0.1}, .members = 16}};
  add_hooks(job).step = [](const StepEvent& event, auto&) { EXPECT_EQ(event.bytes_sent, 0); };
  const Result result = run(job, {1, 2});
  EXPECT_THAT(to_vector(result.model.values()),
              ElementsAre(testing::FloatNear(1, 0.1F), testing::Lt(0), testing::Lt(0)));
  EXPECT_EQ(outcome_of(run(job, {1})), outcome_of(result));

  job.model = model_of([](auto&, auto) -> double { throw std::runtime_error("no licence"); });
  EXPECT_EQ(run(job, {1, 1}).stop.detail, "every member failed in step 1: no licence");
  job.model = model_of([](auto&, auto) { return NAN; });
  EXPECT_EQ(run(job).stop.detail, "every member gave a non-finite score in step 1");
}

TEST(Population, WrongSettingsAreRefusedByName) {
  const auto refusal_of = [](const Population& population, Data train = numbered(8)) {
    Job job = counting_job();
    job.train = std::move(train);
    job.topology = population;
    return refusal([&] { describe(job); });
  };
  EXPECT_THAT(refusal_of({.search = {{"optimizer.rate", {0, 1}}}}), HasSubstr("can search batch, seed, optimizer.lr"));
  EXPECT_THAT(refusal_of({.search = {{"optimizer.lr", {0, 1, true}}}}), HasSubstr("min above 0"));
  EXPECT_THAT(refusal_of({.search = {{"optimizer.lr", {2, 1}}}}), HasSubstr("min below its max"));
  EXPECT_THAT(refusal_of({.strategy = Grid{}, .search = {{"optimizer.lr", {0, 1}}}}), HasSubstr("a grid needs a list"));
  EXPECT_THAT(refusal_of({.metric = "accuracy"}), HasSubstr("this job reports loss, train_loss"));
  EXPECT_THAT(refusal_of({.strategy = Evolution{}, .members = 3}), HasSubstr("must be even"));
  EXPECT_THAT(refusal_of({}, local(numbered(8))), HasSubstr("cannot be local"));
}

}  // namespace
}  // namespace troupe::test
