#include "tests/support/tables.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "tests/support/checks.hpp"

namespace troupe::test {
namespace {

using testing::Key;
using testing::Pair;

Result on_shards(const Job& job, std::uint32_t shards) { return Cluster({2}, {.shards = shards}).run(job); }

/// Key 7 has the gradients (2, 4) in step 1 and (-1, -2) in step 3. Step 2 is another key's.
std::vector<float> row_after_two_updates(const RowOptimizer& optimizer) {
  Job job = table_job(keyed({{{7}, {2}}, {{8}, {5}}, {{7}, {-1}}}), 2);
  job.tables["t"].optimizer = optimizer;
  return rows_of(on_shards(job, 2).model).at(7);
}

TEST(TableRules, Sgd) {
  EXPECT_THAT(row_after_two_updates(Sgd{.lr = 0.5}), ElementsAre(-0.5, -1));
  // Neither decay nor momentum touches the row in step 2: -1, and then -1 - 0.5 * (0.5 * 2 - 1 - 0.1).
  EXPECT_THAT(row_after_two_updates(Sgd{.lr = 0.5, .momentum = 0.5, .weight_decay = 0.1}),
              near({-0.95F, -1.9F}, 1e-6F));
}

TEST(TableRules, AdaGrad) {
  const float expected = -0.1F + (0.1F / std::sqrt(5.0F));
  EXPECT_THAT(row_after_two_updates(AdaGrad{.lr = 0.1}), near({expected, expected}, 1e-6F));
}

TEST(TableRules, RowAdaGradKeepsOneSumAndUsesItOneStepLate) {
  const float second_rate = 0.1F * std::sqrt(3.0F / (3 + 10));
  EXPECT_THAT(row_after_two_updates(RowAdaGrad{.lr = 0.1}),
              near({-0.2F + second_rate, -0.4F + (2 * second_rate)}, 1e-6F));
}

TEST(TableRules, AdamCountsEachRowsOwnUpdates) {
  const double mean = ((0.9 * 0.2) - 0.1) / (1 - (0.9 * 0.9));
  const double square = ((0.999 * 0.004) + 0.001) / (1 - (0.999 * 0.999));
  const auto expected = static_cast<float>(-0.1 - (0.1 * mean / std::sqrt(square)));
  EXPECT_THAT(row_after_two_updates(Adam{.lr = 0.1}), near({expected, expected}, 1e-5F));
}

TEST(TableRules, ARepeatedKeyGetsOneUpdateWithTheSum) {
  Job job = table_job(keyed({{{7, 3, 7}, {1, 5, 2}}, {{7}, {4}}}));
  job.optimizer = AdaGrad{.lr = 1};
  EXPECT_THAT(rows_of(run(job).model),
              ElementsAre(Pair(3, near({-1}, 1e-6F)), Pair(7, near({-1 - (4.0F / 5)}, 1e-6F))));
}

TEST(TableRules, FollowTheScheduleAndTheClipping) {
  Job job = table_job(keyed({{{1}, {-1}}, {{2}, {-1}}, {{3, 4}, {-30, -40}}}));
  job.tables["t"].optimizer = Sgd{.lr = 6};
  job.schedule = InverseTime{1};
  job.clip.norm = 5;
  EXPECT_THAT(on_shards(job, 3).model.tables()->look_up("t", std::array<std::uint64_t, 4>{1, 2, 3, 4}),
              near({6, 3, 6, 8}, 1e-4F));
}

TEST(Tables, RowsBeginFromTheSeedAndTheKeyAlone) {
  const std::vector<std::uint64_t> keys = {0, 5, 1ULL << 63U, ~0ULL};
  const auto first_rows = [&](std::uint64_t seed, std::uint32_t shards, std::vector<std::uint64_t> trained) {
    const std::vector<float> no_gradient(trained.size());
    Job job = table_job(keyed({{std::move(trained), no_gradient}}));
    job.model = table_model(3, 0.5F);
    job.seed = seed;
    return on_shards(job, shards).model.tables()->look_up("t", keys);
  };
  const std::vector<float> rows = first_rows(1, 1, keys);
  EXPECT_EQ(first_rows(1, 3, {9}), rows);
  EXPECT_NE(first_rows(2, 1, keys), rows);
  EXPECT_EQ(std::set(rows.begin(), rows.end()).size(), 12);
  EXPECT_THAT(rows, testing::Each(testing::FloatNear(0, 0.5F)));
}

TEST(Tables, AKeyIsAdmittedAfterSoManySightings) {
  Job job = table_job(keyed({{{1, 2, 2, 2}}, {{1, 3}}, {{1, 3}}, {{1}}}));
  job.tables["t"].admit_after = 3;
  EXPECT_THAT(rows_of(run(job).model), ElementsAre(Pair(1, ElementsAre(-2)), Pair(2, ElementsAre(-3))));
}

TEST(Tables, ShrinkingDropsRowsThatAreRareOrIdle) {
  Job job = table_job(keyed({{{1, 1, 1, 1}}, {{2}}, {{3, 3}}, {{3, 4, 4}}}));
  job.tables["t"].shrink = {.every_steps = 4, .decay = 0.5, .min_count = 1};
  EXPECT_THAT(rows_of(run(job).model), ElementsAre(Key(1), Key(3), Key(4)));
  job.tables["t"].shrink = {.every_steps = 4, .min_count = 0, .max_idle_steps = 2};
  EXPECT_THAT(rows_of(run(job).model), ElementsAre(Key(2), Key(3), Key(4)));
}

TEST(Tables, TheCapHoldsAndEvaluationMakesNoRows) {
  Job job = table_job(one_key_each(100000));
  job.batch = 2500;
  job.validation = one_key_each(500, 1000003);
  job.validate_every = 4;
  job.tables["t"].max_rows = 1000;
  std::vector<std::uint64_t> sizes;
  add_hooks(job).validation = [&](const ValidationEvent& event, auto&) {
    sizes.push_back(event.weights.tables()->size("t"));
  };
  const auto rows = rows_of(on_shards(job, 3).model);
  EXPECT_THAT(sizes,
              testing::AllOf(testing::SizeIs(10), testing::Each(testing::AllOf(testing::Le(1000), testing::Ge(890)))));
  EXPECT_GE(rows.begin()->first, 100000 - 2500);
  EXPECT_LT(rows.rbegin()->first, 100000);
}

TEST(Tables, AStepWithANonFiniteRowChangesNothing) {
  Job job = table_job(keyed({{{1}, {1}}, {{1, 2, 3, 4, 5}, {1, 1, 1, 1, INFINITY}}}));
  const Result result = on_shards(job, 3);
  EXPECT_EQ(result.stop.reason, StopReason::non_finite);
  EXPECT_THAT(rows_of(result.model), ElementsAre(Pair(1, ElementsAre(-1))));
}

TEST(Tables, TheBestModelHasTheRowsThatWereScored) {
  // The score is the row of key 1, which is lowest after step 2.
  Job job = table_job(keyed({{{1}, {1}}, {{1, 2}, {1, 1}}, {{1, 3}, {-5, 1}}, {{2}, {1}}}));
  job.validation = job.test = keyed({{{1}}});
  job.validate_every = 1;
  job.listeners = {early_stopping({})};
  const Result result = on_shards(job, 2);
  EXPECT_THAT(rows_of(result.model), ElementsAre(Pair(1, ElementsAre(-2)), Pair(2, ElementsAre(-1))));
  EXPECT_EQ(result.model.tables()->size("t"), 2);
  EXPECT_EQ(result.test.value()["loss"], -2);
}

TEST(Tables, EndInTheSameBitsOnAnyPlacementInTheModeSync) {
  const Scratch scratch;
  Job job = click_job();
  job.model_file = scratch / "model.safetensors";
  const Result alone = run(job, {1});
  EXPECT_GT(alone.validation.value()["auc"], 0.8);
  for (const auto& [nodes, shards, copies] : {std::tuple(Nodes{3}, 4U, 1U), {{1, 2}, 3, 2}, {{0, 1, 1}, 3, 1}}) {
    const Result result = Cluster(nodes, {.shards = shards, .copies = copies}).run(job);
    EXPECT_EQ(to_vector(result.model.values()), to_vector(alone.model.values()));
    EXPECT_EQ(rows_of(result.model, "embedding"), rows_of(alone.model, "embedding"));
    EXPECT_EQ(result.validation->values, alone.validation->values);
  }
}

TEST(Tables, AHostOnAnyNodeLooksUpRowsWhileTrainingGoesOn) {
  Job job = table_job(keyed({{{1, 2, 3, 4}, {-1, -1, -1, -1}}}));
  job.epochs.reset();
  job.validate_every = 1'000'000'000;
  Cluster cluster({1, 0});
  const troupe::Run first = cluster[0].start(job);
  const troupe::Run second = cluster[1].start(job);
  ASSERT_TRUE(eventually([&] { return !second.snapshot().empty(); }));
  const std::shared_ptr<const Tables> tables = second.snapshot().tables();
  const std::array<std::uint64_t, 5> keys = {4, 3, 2, 1, 99};
  EXPECT_TRUE(eventually([&] { return tables->look_up("t", keys)[0] > 20; }));
  EXPECT_THAT(tables->look_up("t", keys),
              ElementsAre(testing::Gt(19), testing::Gt(19), testing::Gt(19), testing::Gt(19), 0));
  EXPECT_EQ(tables->size("t"), 4);
  // This node has no trainer to pull the dense weights, and the job never validates.
  EXPECT_TRUE(eventually([&] { return tables->size("t") > 0 && second.snapshot().step() > 20; }));
  EXPECT_THAT(refusal([&] { tables->visit("t", [](auto, auto) {}); }), HasSubstr("still going"));
  EXPECT_THAT(refusal([&] { (void)tables->size("u"); }), HasSubstr("\"u\""));
  first.stop();
  EXPECT_EQ(second.wait().stop.reason, StopReason::cancelled);
}

TEST(Tables, AModelThatNamesNoKeysFailsByName) {
  struct Forgetful final : Model {
    [[nodiscard]] ModelSpec spec() const override { return {.tables = {{"t"}}}; }
    double gradient(Pass& pass, std::span<float> /*gradient*/) override { return pass.rows[0][0][0]; }
  };
  Job job = table_job(one_key_each(1));
  job.model = [] { return std::make_unique<Forgetful>(); };
  EXPECT_THAT(run(job).stop.detail, HasSubstr("name_keys: the model has tables"));
}

TEST(Tables, WrongSettingsAreRefusedByName) {
  const auto refusal_of = [](const std::function<void(Job&)>& change) {
    Job job = table_job(one_key_each(1));
    change(job);
    return refusal([&] { describe(job); });
  };
  EXPECT_THAT(refusal_of([](Job& job) { job.topology = Sync{}; }), HasSubstr("need the topology parameter_server"));
  EXPECT_THAT(refusal_of([](Job& job) { job.tables["u"]; }), HasSubstr("tables.u: there is no such table"));
  EXPECT_THAT(refusal_of([](Job& job) { job.tables["t"].admit_after = 0; }), HasSubstr("tables.t.admit_after"));
  EXPECT_THAT(refusal_of([](Job& job) { job.tables["t"].optimizer = Sgd{.lr = -1}; }),
              HasSubstr("tables.t.optimizer.lr"));
  EXPECT_THAT(refusal_of([](Job& job) { job.topology = ParameterServer{.period = 0}; }), HasSubstr("topology.period"));
}

}  // namespace
}  // namespace troupe::test
