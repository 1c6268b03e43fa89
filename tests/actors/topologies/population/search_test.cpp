// Members with jobs of their own, successive halving and Hyperband.

#include <set>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

/// A member's loss is its setting "x".
Job job_ranked_by_x(Strategy strategy, std::uint32_t members, std::uint64_t steps, std::size_t size = 1) {
  return {.model = model_of([](Pass& pass, auto) { return pass.weight * pass.hyperparameters.at("x"); }, size),
          .train = numbered(1000),
          .validation = numbered(2),
          .steps = steps,
          .batch = 1,
          .hyperparameters = {{"x", 0}},
          .topology = Population{
              .strategy = std::move(strategy), .members = members, .interval = 2, .search = {{"x", {0, 1}}}}};
}

/// How many members got to each step.
std::map<std::uint64_t, int> last_steps(const Result& result) {
  std::map<std::uint64_t, int> counts;
  for (const Standing& standing : result.leaderboard) ++counts[standing.evaluation.step];
  return counts;
}

TEST(Halving, TheBestThirdGoesOnAtEachRung) {
  const Result result = run(job_ranked_by_x(Halving{}, 0, 54));
  EXPECT_EQ(last_steps(result), (std::map<std::uint64_t, int>{{2, 18}, {6, 6}, {18, 2}, {54, 1}}));
  EXPECT_EQ(result.samples, (18 * 2) + (6 * 6) + (2 * 18) + 54);
  EXPECT_TRUE(
      std::ranges::is_sorted(result.leaderboard, {}, [](const Standing& each) { return each.settings.at("x"); }));
  EXPECT_TRUE(std::ranges::is_sorted(result.leaderboard, std::greater(),
                                     [](const Standing& each) { return each.evaluation.step; }));
  EXPECT_EQ(result.leaderboard[1].stopped.value().detail, "it was not among the best 1 after step 18");
}

TEST(Halving, HyperbandHasThePapersBrackets) {
  // Li et al.'s algorithm for R = 27 and eta = 3 begins with 27, 12, 6 and 4 members.
  const Result result = run(job_ranked_by_x(Hyperband{}, 0, 54));
  EXPECT_EQ(last_steps(result),
            (std::map<std::uint64_t, int>{{2, 18}, {6, 6 + 8}, {18, 2 + 2 + 4}, {54, 1 + 2 + 2 + 4}}));
  EXPECT_EQ(run(job_ranked_by_x(Hyperband{2}, 10, 54)).leaderboard.size(), 10);
}

TEST(Halving, ByDefaultItHasThreeRungsAndTriesNoCombinationTwice) {
  Job job = job_ranked_by_x(Halving{}, 0, 54);
  auto& population = std::get<Population>(job.topology);
  population.interval = 0;
  population.search["x"] = {0, 26, false, true};
  const Result result = run(job);
  EXPECT_EQ(last_steps(result), (std::map<std::uint64_t, int>{{2, 18}, {6, 6}, {18, 2}, {54, 1}}));
  for (std::size_t place = 0; place < 27; ++place) EXPECT_EQ(result.leaderboard.at(place).settings.at("x"), place);
}

TEST(Halving, ARunThatEndedAtARungCanBeExtended) {
  Job job = job_ranked_by_x(Halving{}, 9, 6);
  std::optional<Checkpoint> last;
  capture_checkpoint(job, 6, last);
  EXPECT_EQ(last_steps(run(job)).at(6), 3);
  job = job_ranked_by_x(Halving{}, 9, 20);
  const Result calm = run(job);
  job.resume = last;
  EXPECT_EQ(to_csv(run(job, {1, 1})), to_csv(calm));
}

TEST(Halving, ACheckpointHoldsOnlyTheMembersThatGoOnAndTheBestOfTheRest) {
  constexpr std::size_t size = 100'000;
  Job job = job_ranked_by_x(Halving{}, 27, 54, size);
  job.optimizer = Sgd{};
  std::optional<Checkpoint> late;
  capture_checkpoint(job, 54, late);
  run(job);
  const Scratch folder;
  late.value().save(folder / "late.ckpt");
  EXPECT_LT(std::filesystem::file_size(folder / "late.ckpt"), 4 * size * sizeof(float));
}

Job job_with_widths(Strategy strategy) {
  Job job = network_job();
  job.epochs.reset();
  job.steps = 12;
  job.test = job.validation;
  job.listeners = {early_stopping({})};
  const auto vary = [](Job& own, const Hyperparameters& settings) {
    const auto width = static_cast<std::size_t>(settings.at("width"));
    own.model = sequential({2, 4, 4}, {flatten(), linear(width), relu(), linear(3)}, cross_entropy());
    if (settings.at("optimizer") == 1) own.optimizer = Sgd{.lr = 0.1};
  };
  job.topology = Population{.strategy = std::move(strategy),
                            .members = 8,
                            .interval = 2,
                            .search = {{"width", {2, 40, true, true}},
                                       {"batch", {.values = {4, 16}}},
                                       {"optimizer", {.choices = {"adam", "=sgd"}}},
                                       {"optimizer.lr", {0.01, 0.1}}},
                            .keep = 3,
                            .vary = vary};
  return job;
}

TEST(Search, MembersDifferInShapeBatchAndOptimizer) {
  Job job = job_with_widths(Halving{2});
  std::optional<Checkpoint> halfway;
  capture_checkpoint(job, 4, halfway);
  const Result result = run(job, {1});
  ASSERT_TRUE(result.ok()) << result.stop.detail;
  for (const Standing& standing : std::span(result.leaderboard).first(3))
    EXPECT_EQ(standing.weights["1.bias"].size(), standing.settings.at("width"));
  EXPECT_EQ(result.model["1.bias"].size(), result.lineage[0].settings.at("width"));
  EXPECT_EQ(result.test.value().values, result.validation.value().values);
  EXPECT_THAT(to_csv(result), HasSubstr(R"(,"'=sgd",)"));
  EXPECT_EQ(Predictor(result.model).columns().size(), 1);
  EXPECT_EQ(to_vector(run(replay(job, result)).model.values()), to_vector(result.model.values()));

  const Scratch folder;
  halfway.value().save(folder / "halfway.ckpt");
  for (const bool resumes : {false, true}) {
    job = job_with_widths(Halving{2});
    if (resumes) job.resume = Checkpoint::load(folder / "halfway.ckpt");
    const Result other = run(job, {1, 2, 1});
    EXPECT_EQ(to_vector(other.model.values()), to_vector(result.model.values()));
    EXPECT_EQ(to_csv(other), to_csv(result));
  }
}

TEST(Search, PbtVariesTheBatchButNoShape) {
  EXPECT_THAT(refusal([] { describe(job_with_widths(Pbt{})); }),
              HasSubstr("this strategy copies weights between members"));
  Job job = job_with_widths(Pbt{});
  std::get<Population>(job.topology).search = {{"batch", {.values = {4, 8, 16}}}};
  std::set<std::uint64_t> batches;
  add_hooks(job).step = [&](const StepEvent& event, auto&) { batches.insert(event.samples); };
  const Result result = run(job, {1});
  EXPECT_THAT(batches, testing::IsSupersetOf({4, 8, 16}));
  EXPECT_EQ(to_vector(run(job, {2, 1}).model.values()), to_vector(result.model.values()));
  job.epochs = 2;
  EXPECT_THAT(refusal([&] { describe(job); }), HasSubstr("`steps` in place of `epochs`"));
}

}  // namespace
}  // namespace troupe::test
