#include <cmath>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

/// The target is `scale` if the first input is above 0, and otherwise 0.
Job job_of(const std::vector<LayerFactory>& layers, const std::shared_ptr<const Loss>& loss, std::size_t samples = 40,
           float scale = 1) {
  Random random(1);
  const std::vector<float> inputs = random_values(2 * samples, random);
  std::vector<float> targets(samples);
  for (std::size_t i = 0; i < samples; ++i) targets[i] = inputs[2 * i] > 0 ? scale : 0;
  return {.model = sequential({2}, layers, loss),
          .train = arrays({inputs, {2}}, {targets}),
          .epochs = 1,
          .shuffle = false,
          .optimizer = Sgd{.lr = 0.1}};
}

std::string refusal_of(const Job& job) {
  return refusal([&] { describe(job); });
}

TEST(Feasibility, ALastActivationMustBeAbleToReachTheAnswers) {
  EXPECT_THAT(refusal_of(job_of({linear(1), sigmoid()}, logistic())),
              HasSubstr("model.layers[1]: after a last sigmoid"));
  EXPECT_THAT(refusal_of(job_of({linear(1), relu(), dropout(), flatten()}, logistic())),
              HasSubstr("model.layers[1]: after a last relu"));
  EXPECT_THAT(refusal_of(job_of({linear(1), sigmoid()}, mse(), 40, 9)), HasSubstr("cannot reach the labels"));
  EXPECT_THAT(refusal_of(job_of({linear(1), relu()}, mse(), 40, -1)), HasSubstr("cannot reach the labels"));
  EXPECT_TRUE(run(job_of({linear(1), sigmoid()}, mse())).ok());
}

TEST(Feasibility, NumbersAreNotLearntAsClassesUnderMse) {
  const Scratch scratch;
  const Data data = read_csv(scratch.write("t.csv", "x,y\n1,$5\n2,$20\n3,$100\n4,$5\n5,$20\n6,$100\n")).samples;
  EXPECT_THAT(refusal_of({.model = sequential({1}, {linear(1)}, mse()), .train = data, .epochs = 1}),
              HasSubstr("`regression`"));
}

TEST(Feasibility, ABatchNormNeedsTwoValuesForEachChannel) {
  Job job = job_of({linear(3), batch_norm(), linear(1)}, logistic());
  job.batch = 1;
  EXPECT_THAT(refusal_of(job), testing::StartsWith("batch: the model has a batch norm"));
  job.batch = 7;
  job.topology = Sync{4};
  EXPECT_THAT(refusal_of(job), testing::StartsWith("topology.portions: the model has a batch norm"));
  job.model = frozen(job.model, {"1.*"});
  EXPECT_TRUE(run(job).ok());
}

TEST(Feasibility, AShortBatchGetsFewerPortions) {
  for (const bool has_server : {false, true}) {
    const auto weights_with = [&](std::uint64_t batch, std::uint32_t portions) {
      Job job = job_of({linear(3), batch_norm(), linear(1)}, logistic(), 8);
      job.batch = batch;
      job.topology = Sync{portions};
      if (has_server) job.topology = ParameterServer{.mode = ParameterServer::Mode::sync, .portions = portions};
      return to_vector(run(job).model.values());
    };
    EXPECT_EQ(weights_with(32, 8), weights_with(8, 2));
    EXPECT_NE(weights_with(32, 8), weights_with(8, 4));
  }
}

TEST(Feasibility, LargeLabelsOfAHostAreLearntAndAnsweredInTheirUnits) {
  Job job = job_of({linear(16), relu(), linear(1)}, mse(), 200, 180000);
  job.validation = job.train;
  job.epochs = 200;
  job.optimizer = Adam{.lr = 0.02};
  const Result result = run(job);
  const Batch batch = all_of(job.train);
  double error = 0;
  const std::vector<std::string> answers = Predictor(result.model).answers(batch);
  for (std::size_t i = 0; i < answers.size(); ++i)
    error += std::pow(std::stod(answers[i]) - batch.dense("target")[i], 2) / 200;
  EXPECT_LT(std::sqrt(error), 45000);
  EXPECT_NEAR(result.validation.value()["loss"] / error, 1, 1e-3);
}

TEST(Feasibility, ALastBatchOfOneSampleStillReachesTheFirstLayer) {
  Job job = job_of({linear(3), batch_norm(), linear(1)}, logistic(), 9);
  job.batch = 8;
  const Weights after = run(job).model;
  job.steps = 1;
  const Weights before = run(job).model;
  EXPECT_GT(std::abs(after["0.weight"][0] - before["0.weight"][0]), 1e-5F);
  EXPECT_EQ(to_vector(after["1.running_var"]), to_vector(before["1.running_var"]));
}

TEST(Feasibility, WhatCannotFitInMemoryIsRefusedByKeyAndSize) {
  EXPECT_THAT(refusal_of(job_of({linear(400'000'000'000), batch_norm(), linear(1)}, mse())),
              testing::AllOf(HasSubstr("model.layers[0]"), HasSubstr("GiB")));
  Job job = counting_job();
  job.model = model_of([](Pass&, std::span<float>) { return 0.0; }, 900'000'000'000);
  EXPECT_THAT(refusal_of(job), testing::AllOf(HasSubstr("\"w\" has [900000000000]"), HasSubstr("GiB")));
  job = {.model = sequential({1, 1, 1}, {conv2d({1, 1, 1, 4000}), adaptive_avg_pool2d(1), flatten()}, mse()),
         .train = arrays({std::vector<float>(200000), {1, 1, 1}}, {std::vector<float>(200000)}),
         .steps = 1,
         .batch = 200000};
  EXPECT_THAT(refusal_of(job), testing::AllOf(HasSubstr("batch: a portion"), HasSubstr("model.layers[0]")));
}

TEST(Feasibility, ARunThatSkipsEveryStepDoesNotEndWell) {
  Job job = counting_job();
  job.model = model_of([](Pass& pass, std::span<float>) { return pass.training ? NAN : 0.0; });
  job.steps = 3;
  job.listeners = {nan_stop({.skip = NanStopOptions::all})};
  EXPECT_EQ(run(job).stop.reason, StopReason::non_finite);
}

}  // namespace
}  // namespace troupe::test
