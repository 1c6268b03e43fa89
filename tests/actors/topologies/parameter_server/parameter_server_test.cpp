#include <algorithm>
#include <atomic>
#include <numeric>

#include "actors/shards/parameters.hpp"
#include "actors/topologies/parameter_server/placement.hpp"
#include "actors/topologies/registry.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/tables.hpp"

namespace troupe::test {
namespace {

using Mode = ParameterServer::Mode;

constexpr std::array modes = {Mode::async, Mode::bounded, Mode::sync, Mode::geo, Mode::elastic};

Job counting_under(const ParameterServer& server, std::uint64_t steps) {
  Job job = counting_job();
  job.train = numbered(8000);
  job.topology = server;
  job.steps = steps;
  return job;
}

TEST(ParameterServer, TrainsANetworkWithStateAndATableInEveryMode) {
  for (const Mode mode : modes) {
    SCOPED_TRACE(static_cast<int>(mode));
    for (auto [job, metric] : {std::pair(network_job(), "accuracy"), {click_job(), "auc"}}) {
      job.topology = ParameterServer{.mode = mode, .period = 2};
      job.epochs = 12;
      job.listeners = {nan_stop(), early_stopping({.metric = metric})};
      const Result result = Cluster({1, 1}, {.shards = 3, .copies = 2}).run(job);
      EXPECT_EQ(result.samples, 12 * job.train->size());
      EXPECT_GT(result.validation.value()[metric], 0.8);
    }
  }
}

TEST(ParameterServer, TheModeSyncTakesTheStepsOfSyncAveraging) {
  Job job = network_job();
  job.model = sequential({2, 4, 4}, {flatten(), dropout(0.2), linear(9), tanh(), linear(3)}, cross_entropy());
  job.groups = {{.match = "*.bias", .lr_scale = 2}};
  const Result averaged = run(job);
  job.topology = ParameterServer{.mode = Mode::sync, .portions = 5};
  EXPECT_THAT(to_vector(Cluster({2, 1}, {.shards = 3}).run(job).model.values()),
              near(to_vector(averaged.model.values()), 1e-5F));
}

TEST(ParameterServer, OneAsyncTrainerIsNeverStaleAndSchedulesCountUpdates) {
  Job job = counting_under({}, 3);
  job.schedule = InverseTime{1};
  add_hooks(job).step = [](const StepEvent& event, auto&) { EXPECT_EQ(event.staleness, 0); };
  EXPECT_FLOAT_EQ(run(job, {1}).model["w"][0], 1 + (1.0F / 2) + (1.0F / 3));
}

/// The first step's trainer is held until the others have taken `others` steps. Returns the greatest staleness.
std::uint64_t staleness_of_a_straggler(const ParameterServer& server, std::uint64_t others) {
  std::atomic<std::uint64_t> steps = 0;
  std::atomic<bool> has_pulled = false;
  Job job = counting_under(server, 50);
  job.model = model_of([&](Pass& pass, std::span<float>) {
    if (pass.training && pass.step == 1 && !has_pulled.exchange(true)) eventually([&] { return steps >= others; });
    eventually([&] { return has_pulled.load(); });
    return 0.0;
  });
  std::uint64_t greatest = 0;
  add_hooks(job).step = [&](const StepEvent& event, auto&) {
    steps = event.step;
    greatest = std::max(greatest, event.staleness);
  };
  EXPECT_TRUE(run(job, {3}).ok());
  return greatest;
}

TEST(ParameterServer, AsyncRunsAheadOfAStragglerAndBoundedWaitsForIt) {
  EXPECT_GE(staleness_of_a_straggler({}, 30), 30);
  EXPECT_EQ(staleness_of_a_straggler({.mode = Mode::bounded, .staleness = 5}, 5), 5);
  EXPECT_EQ(staleness_of_a_straggler({.mode = Mode::bounded, .staleness = 0, .in_flight = 4}, 0), 0);
}

TEST(ParameterServer, GeoAddsEachTrainersShareOfItsChange) {
  EXPECT_EQ(run(counting_under({.mode = Mode::geo}, 43), {1}).model["w"][0], 43);
  EXPECT_EQ(run(counting_under({.mode = Mode::geo}, 43), {3, 1}).model["w"][0], 43.0F / 4);
}

TEST(ParameterServer, GeoKeepsItsOptimizersStateBetweenPeriods) {
  Job job = click_job();
  job.topology = ParameterServer{.mode = Mode::sync, .portions = 1};
  job.epochs = 1;
  const Result plain = run(job, {1});
  job.topology = ParameterServer{.mode = Mode::geo, .period = 3};
  const Result geo = run(job, {1});
  EXPECT_THAT(to_vector(geo.model.values()), near(to_vector(plain.model.values()), 1e-4F));
  const auto expected = rows_of(plain.model, "embedding");
  for (const auto& [key, row] : rows_of(geo.model, "embedding")) EXPECT_THAT(row, near(expected.at(key), 1e-4F));
}

TEST(ParameterServer, ElasticMovesTheCentreAndTheTrainerTowardsEachOther) {
  // The trainer is at 10, 7.5, 17.5, 13.75 and 23.75, and the centre at 2.5, 6.25 and 10.625.
  const ParameterServer server{.mode = Mode::elastic, .elasticity = 0.25};
  EXPECT_EQ(run(counting_under(server, 30), {1}).model["w"][0], 10.625);
  Job job = table_job(keyed(std::vector<KeyedSample>(30, {{7}, {-1}})));
  job.topology = server;
  EXPECT_THAT(rows_of(run(job, {1}).model).at(7), ElementsAre(10.625));
}

TEST(ParameterServer, ACustomRuleGetsWholeTensors) {
  struct SizeRule final : UpdateRule {
    void apply(const Update& update) const override { std::ranges::fill(update.weights, update.weights.size()); }
  };
  Job job = counting_under({}, 1);
  job.model = model_of([](auto&, auto) { return 0.0; }, 10);
  job.optimizer = CustomOptimizer{std::make_shared<SizeRule>()};
  EXPECT_EQ(to_vector(Cluster({1}, {.shards = 3}).run(job).model.values()), std::vector<float>(10, 10));
}

TEST(ParameterServer, ServersAndTrainersMayBeApartAndEachStreamCountsOnce) {
  for (const Mode mode : modes) {
    SCOPED_TRACE(static_cast<int>(mode));
    Runtime server({.role = NodeRole::server, .listen = "127.0.0.1:0", .nodes = 3});
    const RuntimeOptions joining{.trainers = 1, .role = NodeRole::trainer, .join = server.address()};
    Runtime one(joining);
    Runtime other(joining);
    std::vector<troupe::Run> runs;
    for (Runtime* runtime : {&server, &one, &other}) {
      const auto pushed = stream({{"input", ColumnType::keys}}, {.max_wait = Seconds(0.001)});
      Job job = table_job(pushed);
      job.epochs.reset();
      job.batch = 4;
      job.topology = ParameterServer{.mode = mode};
      runs.push_back(runtime->start(job));
      if (runtime == &server) continue;
      Batch samples(pushed->schema(), 50);
      for (std::size_t i = 0; i < samples.size(); ++i)
        samples.set_keys("input", i, std::array<std::uint64_t, 1>{(100 * runs.size()) + i});
      ASSERT_TRUE(pushed->push(samples));
      pushed->close();
    }
    const Result result = runs[0].wait();
    EXPECT_EQ(result.stop.detail, "the streams closed");
    EXPECT_EQ(result.samples, 100);
    EXPECT_EQ(result.model.tables()->size("t"), 100);
  }
}

TEST(Sharding, SpreadsOneHugeAndThreeTinyTensorsEvenly) {
  const CheckedJob checked = check_job({.model = sequential({1000}, {linear(99), linear(1)}, mse()),
                                        .train = arrays({std::vector<float>(1000), {1000}}, {std::vector<float>(1)}),
                                        .topology = ParameterServer{}})
                                 .checked;
  for (std::uint32_t shard = 0; shard < 4; ++shard)
    EXPECT_NEAR(static_cast<double>(slice_of(checked, shard, 4).size()), static_cast<double>(checked.size) / 4, 1);
}

TEST(Sharding, SpreadsRegularKeysEvenly) {
  for (const std::uint64_t spacing : {1ULL, 4ULL, 1ULL << 32U, 1ULL << 48U}) {
    std::array<int, 4> counts{};
    for (std::uint64_t i = 0; i < 40000; ++i) ++counts.at(shard_of(i * spacing, 4));
    EXPECT_THAT(counts, testing::Each(testing::AllOf(testing::Gt(9600), testing::Lt(10400)))) << spacing;
  }
}

TEST(Sharding, CopesWithFewerWeightsThanShards) {
  EXPECT_EQ(Cluster({1, 1}, {.shards = 5}).run(counting_under({}, 7)).model["w"][0], 7);
}

TEST(Sharding, PlacesCopiesApartAndEvenlyAndMovesFewOfThem) {
  Random random(1);
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<NodeId> servers(1 + random.below(6));
    std::iota(servers.begin(), servers.end(), 1);
    const auto copies = static_cast<std::uint32_t>(1 + random.below(3));
    const Holders before = place_shards(Holders(1 + random.below(9)), servers, copies);
    EXPECT_EQ(place_shards(before, servers, copies), before);
    servers[random.below(servers.size())] = 99;
    std::map<NodeId, int> loads;
    for (const std::vector<NodeId>& holders : place_shards(before, servers, copies)) {
      EXPECT_EQ(std::set(holders.begin(), holders.end()).size(), std::min<std::size_t>(copies, servers.size()));
      for (const NodeId holder : holders) ++loads[holder];
    }
    const auto [idlest, busiest] = std::ranges::minmax(servers, {}, [&](NodeId server) { return loads[server]; });
    EXPECT_LE(loads[busiest], loads[idlest] + 1);
    EXPECT_EQ(loads.size(), servers.size());
  }
}

}  // namespace
}  // namespace troupe::test
