// Under sync averaging, the job decides the result and every sample counts once.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

std::vector<float> sorted(std::vector<float> values) {
  std::ranges::sort(values);
  return values;
}

std::vector<float> up_to(std::size_t count) {
  std::vector<float> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

void expect_same_bits(const Result& result, const Result& expected) {
  EXPECT_EQ(to_vector(result.model.values()), to_vector(expected.model.values()));
  EXPECT_EQ(result.validation.value().values, expected.validation.value().values);
  EXPECT_EQ(result.evaluations.back().train_loss, expected.evaluations.back().train_loss);
  EXPECT_EQ(result.samples, expected.samples);
}

TEST(Averaging, EndsInTheSameBitsOnAnyCluster) {
  const Result alone = run(network_job(), {1});
  EXPECT_GT(alone.validation.value()["accuracy"], 0.8);
  for (const Nodes& nodes : {Nodes{2}, {3}, {7}, {1, 1}, {2, 1, 3}, {0, 2, 1}, {1, 1, 1, 1, 1, 1}}) {
    SCOPED_TRACE(testing::PrintToString(nodes));
    expect_same_bits(run(network_job(), nodes), alone);
  }
  expect_same_bits(Cluster({3}, {.feeders = 2}).run(network_job()), alone);
}

TEST(Averaging, EndsInTheSameBitsWhenThreadsShareALargeVector) {
  Job job = network_job();
  job.model = sequential({2, 4, 4}, {flatten(), linear(4001), relu(), linear(3)}, cross_entropy());
  job.epochs = 1;
  const Result alone = run(job, {1});
  for (const Nodes& nodes : {Nodes{3}, {3, 2}}) expect_same_bits(run(job, nodes), alone);
}

TEST(Averaging, EndsInTheSameBitsWhenResumedFromAnyStep) {
  const Result whole = run(network_job());
  for (const std::uint64_t step : {1, 5, 6, 7, 18}) {
    SCOPED_TRACE(step);
    std::optional<Checkpoint> checkpoint;
    Job first = network_job();
    capture_checkpoint(first, step, checkpoint);
    run(first);
    Job second = network_job();
    second.resume = checkpoint;
    const Result resumed = run(second, {1, 2});
    expect_same_bits(resumed, whole);
    EXPECT_EQ(resumed.evaluations.size(), 3);
  }
}

TEST(Averaging, NeverOverwritesWeightsThatTheHostHolds) {
  Job job = network_job();
  std::vector<std::pair<Weights, std::vector<float>>> held;
  add_hooks(job).validation = [&](const ValidationEvent& event, Control&) {
    held.emplace_back(event.weights, to_vector(event.weights.values()));
  };
  ASSERT_TRUE(run(job).ok());
  ASSERT_GT(held.size(), 1);
  for (const auto& [weights, values] : held) EXPECT_EQ(to_vector(weights.values()), values);
}

TEST(Averaging, TakesStepsThatCannotBeProvedFiniteAsAnyOther) {
  // The third gradient is too large for the bounds, but its step is finite. The fourth's overflows the momentum.
  const std::array gradients = {1.0F, 1.0F, 3e38F, 3e38F, -3e38F, 1.0F};
  Job job{.model = model_of([&](Pass& pass, std::span<float> gradient) {
            gradient[0] = gradients.at(pass.step - 1);
            return 0.0;
          }),
          .train = numbered(gradients.size()),
          .steps = gradients.size(),
          .batch = 1,
          .optimizer = Sgd{.lr = 0x1p-10, .momentum = 0.5},
          .listeners = {nan_stop({.skip = 1})}};
  float weight = 0;
  float velocity = 0;
  for (const float gradient : gradients) {
    if (std::isfinite((0.5F * velocity) + gradient)) weight -= 0x1p-10F * (velocity = (0.5F * velocity) + gradient);
  }
  for (const Nodes& nodes : {Nodes{1}, Nodes{1, 1}}) {
    const Result result = run(job, nodes);
    EXPECT_EQ(result.skipped_steps, 1);
    EXPECT_EQ(result.model.values()[0], weight);
  }
}

TEST(Averaging, CountsEachSampleOnceWithMoreTrainersThanSamples) {
  for (const Nodes& nodes : {Nodes{8}, {2, 2, 2}}) {
    Sightings seen;
    const Result result = run({.model = seen.model(),
                               .train = numbered(7),
                               .validation = numbered(3, 10),
                               .epochs = 1,
                               .batch = 5,
                               .shuffle = false,
                               .optimizer = Sgd{.lr = 1},
                               .topology = Sync{4}},
                              nodes);
    EXPECT_TRUE(result.ok());
    EXPECT_EQ(result.samples, 7);
    EXPECT_EQ(seen.of_steps(1, 3), up_to(7));
    // The means of 0..4 and of 5..6, though the first batch is cut 2, 1, 1, 1.
    EXPECT_FLOAT_EQ(result.model["w"][0], 2 + 5.5F);
    EXPECT_EQ(result.validation->samples, 3);
    EXPECT_DOUBLE_EQ((*result.validation)["loss"], 11);
  }
}

TEST(Averaging, ShufflesEachEpochAnewAndRepeatsWithTheSeed) {
  const auto epochs_with = [](std::uint64_t seed) {
    Sightings seen;
    run({.model = seen.model(), .train = numbered(300), .epochs = 3, .seed = seed});
    return std::vector{seen.of_steps(1, 3), seen.of_steps(4, 6), seen.of_steps(7, 9)};
  };
  const auto epochs = epochs_with(0);
  EXPECT_EQ(std::set(epochs.begin(), epochs.end()).size(), 3);
  for (const auto& order : epochs) EXPECT_EQ(sorted(order), up_to(300));
  EXPECT_EQ(epochs_with(0), epochs);
  EXPECT_NE(epochs_with(1), epochs);
}

class Noise final : public DataSource {
 public:
  [[nodiscard]] Schema schema() const override { return {{"input"}}; }
  [[nodiscard]] std::uint64_t size() const override { return 16; }
  void read(const Selection& selection, Batch& batch) const override {
    for (std::size_t row = 0; row < batch.size(); ++row) batch.dense("input")[row] = selection.random(row).uniform();
  }
};

TEST(Averaging, DrawsNoiseBySampleAndEpochAndNotByFeeder) {
  const auto draws_with = [](std::uint32_t feeders) {
    std::mutex mutex;
    std::set<float> draws;
    const auto record = [&](Pass& pass, std::span<float>) {
      const std::scoped_lock lock(mutex);
      for (const float noise : pass.batch.dense("input")) draws.insert({noise, pass.random.uniform()});
      return 0.0;
    };
    Cluster({feeders}, {.feeders = feeders})
        .run({.model = model_of(record),
              .train = std::make_shared<Noise>(),
              .epochs = 2,
              .batch = 8,
              .topology = Sync{4}});
    return draws;
  };
  EXPECT_EQ(draws_with(4).size(), 2 * 2 * 16);
  EXPECT_EQ(draws_with(4), draws_with(1));
}

TEST(Averaging, MergesBatchNormStatisticsAndLogsTheSavedModelsScore) {
  const std::vector<float> inputs = {-6, -4, 4, 6};
  Job job{.model = sequential({1}, {batch_norm({.momentum = 1}), linear(1)}, mse()),
          .train = arrays({inputs, {1}}, {inputs}),
          .steps = 3,
          .batch = 4,
          .shuffle = false,
          .topology = Sync{2}};
  job.validation = job.train;
  const Result result = run(job, {1, 1});
  EXPECT_FLOAT_EQ(result.model["0.running_mean"][0], 0);
  EXPECT_FLOAT_EQ(result.model["0.running_var"][0], 104.0F / 3);
  EXPECT_EQ(result.model["0.num_batches_tracked"][0], 3);
  job.steps = 0;
  job.init = result.model;
  EXPECT_EQ(run(job, {1}).validation.value().values, result.validation.value().values);
}

TEST(Averaging, ResumesAtTheBatchAfterTheSaveWhateverWasPrefetched) {
  Sightings first;
  std::optional<Checkpoint> checkpoint;
  Job job{.model = first.model(), .train = numbered(20), .epochs = 1, .batch = 2, .shuffle = false};
  capture_checkpoint(job, 4, checkpoint);
  Cluster({1}, {.feeders = 1}).run(job);

  Sightings second;
  job.model = second.model();
  job.resume = checkpoint;
  EXPECT_EQ(run(job).samples, 20);
  EXPECT_THAT(second.of_steps(1, 5), ElementsAre(8, 9));
}

TEST(Averaging, WeighsSamples) {
  const Data data = arrays({{"input", {std::vector<float>{1, 1, 1}, {1}}},
                            {"target", {std::vector<float>{10, 20, 99}}},
                            {"weight", {std::vector<float>{3, 1, 0}}}});
  const Result result = run({.model = sequential({1}, {linear(1, false)}, mse()),
                             .train = data,
                             .validation = data,
                             .steps = 1,
                             .batch = 3,
                             .optimizer = Sgd{.lr = 0.5},
                             .topology = Sync{3}},
                            {1, 1});
  EXPECT_NEAR(result.model.values()[0], 12.5, 1e-5);
  EXPECT_NEAR((*result.validation)["loss"], 18.75, 1e-4);
}

TEST(LocalData, CountsEachNodesSamplesOnceAndLetsANodeHaveNone) {
  Sightings seen;
  const std::array sizes = {5U, 0U, 18U};
  const std::array firsts = {0U, 5U, 5U};
  const std::vector<Result> results = Cluster({1, 1, 2}).run([&](std::size_t node) {
    const Data own = local(numbered(sizes.at(node), firsts.at(node)));
    return Job{.model = seen.model(), .train = own, .validation = own, .epochs = 2, .batch = 8, .topology = Sync{4}};
  });
  EXPECT_EQ(results[1].steps, 6);
  EXPECT_EQ(sorted(seen.of_steps(1, 3)), up_to(23));
  EXPECT_EQ(sorted(seen.of_steps(4, 6)), up_to(23));
  EXPECT_EQ(seen.of_steps(1, 1).size(), 8);
  EXPECT_DOUBLE_EQ(results[1].validation.value()["loss"], 11);
}

TEST(LocalData, ResumesEachNodeWhereItWasInAnyOrder) {
  Sightings seen;
  std::optional<Checkpoint> checkpoint;
  const auto job_for = [&](std::size_t part) {
    return Job{
        .model = seen.model(), .train = local(part == 0 ? numbered(6) : numbered(10, 6)), .epochs = 1, .batch = 4};
  };
  Cluster({1, 1}).run([&](std::size_t node) {
    Job job = job_for(node);
    job.steps = 2;
    capture_checkpoint(job, 2, checkpoint);
    return job;
  });
  Cluster({1, 1}).run([&](std::size_t node) {
    Job job = job_for(1 - node);
    job.resume = checkpoint;
    return job;
  });
  EXPECT_EQ(sorted(seen.of_steps(1, 9)), up_to(16));
}

Batch one_sample(float value) {
  Batch batch({{"input"}}, 1);
  batch.dense("input")[0] = value;
  return batch;
}

TEST(Streams, RefuseWhenFullAndAreTrainedOnUntilAllClose) {
  Sightings seen;
  const auto busy = stream({{"input"}}, {.capacity = 10, .max_wait = Seconds(0.01), .window = 20});
  const auto idle = stream({{"input"}});
  for (const float value : up_to(10)) ASSERT_TRUE(busy->push(one_sample(value)));
  EXPECT_FALSE(busy->push(one_sample(10)));

  Cluster cluster({1, 2});
  const auto coordinator = cluster[0].start({.model = seen.model(), .train = idle, .batch = 4});
  const auto worker = cluster[1].start({.model = seen.model(), .train = busy, .batch = 4});
  for (int value = 10; value < 51; ++value) {
    ASSERT_TRUE(eventually([&] { return busy->push(one_sample(static_cast<float>(value))); }));
  }
  // The last samples make no whole batch, and are trained on all the same.
  ASSERT_TRUE(eventually([&] { return seen.of_steps(1, 60).size() == 51; }));
  busy->close();
  EXPECT_FALSE(coordinator.wait_for(Seconds(0.05)));
  idle->close();

  const Result result = coordinator.wait();
  EXPECT_EQ(result.stop.detail, "the streams closed");
  EXPECT_EQ(seen.of_steps(1, 60), up_to(51));
  EXPECT_EQ(worker.wait().samples, 51);
}

TEST(Streams, AreScoredBeforeTheyAreTrainedOn) {
  const auto samples = stream({{"input"}}, {.window = 4});
  ASSERT_TRUE(samples->push(Batch({{"input"}}, 8)));
  samples->close();
  const auto score_is_the_weight = [](Pass& pass, std::span<float> gradient) {
    gradient[0] = -static_cast<float>(pass.weight);
    return pass.weights[0] * pass.weight;
  };
  const Result result =
      run({.model = model_of(score_is_the_weight), .train = samples, .batch = 2, .optimizer = Sgd{.lr = 1}});
  ASSERT_EQ(result.evaluations.size(), 2);
  EXPECT_EQ(result.evaluations[0]["loss"], 0.5);
  EXPECT_EQ(result.evaluations[1]["loss"], 2.5);
}

TEST(Rollouts, NeedNoDataAndSetTheirOwnWeight) {
  const auto roll_out = [](Pass& pass, std::span<float> gradient) {
    pass.weight = static_cast<double>(1 + pass.random.below(9));
    gradient[0] = static_cast<float>(pass.weight) * (pass.weights[0] - 8);
    return 0.0;
  };
  const Result result = run({.model = model_of(roll_out), .steps = 3, .optimizer = Sgd{.lr = 0.5}}, {1, 1});
  EXPECT_FLOAT_EQ(result.model["w"][0], 7);
}

}  // namespace
}  // namespace troupe::test
