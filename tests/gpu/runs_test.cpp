// Whole runs on cards. These tests are in three programs: for a real GPU, an emulated one and a pretended card.

#include <numeric>

#include "tests/gpu/support.hpp"

namespace troupe::test {
namespace {

using OnCards = WithGpu;

/// Without kinks, and without Adam, which would both magnify rounding.
Job smooth_job() {
  Job job = network_job();
  job.model = sequential({2, 4, 4}, {conv2d({8, 3}), batch_norm(), tanh(), flatten(), dropout(0.2), linear(3)},
                         cross_entropy());
  job.optimizer = Sgd{.lr = 0.05, .momentum = 0.9};
  return job;
}

/// In step 3 of 6, the second of two portions has a strange input and label.
Job job_with_sample(float input, int label) {
  Random random(3);
  std::vector<float> inputs = random_values(24, random);
  std::vector<int> labels(24, 1);
  inputs[10] = input;
  labels[10] = label;
  return {.model = sequential({1}, {linear(4), tanh(), linear(2)}, cross_entropy()),
          .train = arrays({inputs, {1}}, {labels}),
          .epochs = 1,
          .batch = 4,
          .shuffle = false,
          .optimizer = Sgd{.lr = 0.1, .momentum = 0.5},
          .topology = Sync{.portions = 2}};
}

void expect_as_on_the_cpu(const Job& job, const Result& found, double share = 1e-3) {
  const Result expected = run(job);
  EXPECT_EQ(found.stop.detail, expected.stop.detail);
  EXPECT_EQ(found.samples, expected.samples);
  expect_same_moves(first_weights(job), found.model, expected.model, share);
}

TEST_F(OnCards, AJobEndsInTheSameBitsOnAnyPlacement) {
  const Result alone = run_on_gpu(network_job());
  ASSERT_TRUE(alone.ok()) << alone.stop.detail;
  EXPECT_GT((*alone.validation)["accuracy"], 0.8);
  for (const Nodes& nodes : {Nodes{1}, Nodes{2}, Nodes{1, 1}, Nodes{2, 1, 3}}) {
    const Result result = run_on_gpu(network_job(), nodes);
    EXPECT_EQ(to_vector(result.model.values()), to_vector(alone.model.values()));
    EXPECT_EQ(result.validation->values, alone.validation->values);
  }
}

TEST_F(OnCards, ReplicasTrainAsOnTheCpuAnd16BitsEndAlikeOnAnyPlacement) {
  Job job = smooth_job();
  for (const Topology& topology : std::vector<Topology>{LocalSgd{2, 2}, Gossip{2, 0.3}}) {
    job.topology = topology;
    expect_as_on_the_cpu(job, run_on_gpu(job, {1, 1}));
  }
  for (const Topology& topology : std::vector<Topology>{Sync{5, Compression::bf16}, ThresholdSharing{}}) {
    job.topology = topology;
    const Result alone = run_on_gpu(job);
    EXPECT_EQ(alone.stop.detail, "3 epochs");
    EXPECT_EQ(to_vector(run_on_gpu(job, {2, 1}).model.values()), to_vector(alone.model.values()));
  }
}

// A node without trainers applies each step on its CPU, and the run fails if its weights differ from the card's.
TEST_F(OnCards, EachOptimizerGivesTheBitsThatTheCpuDoes) {
  for (const Optimizer& optimizer :
       std::vector<Optimizer>{Sgd{.lr = 0.1, .weight_decay = 0.01}, Sgd{.lr = 0.1, .momentum = 0.9, .nesterov = true},
                              Adam{.weight_decay = 0.1}, AdamW{}, AdaGrad{}}) {
    for (const Clipping clip : {Clipping{}, Clipping{.norm = 0.1, .value = 0.002}}) {
      Job job = network_job();
      job.model = sequential({2, 4, 4}, {flatten(), linear(301), batch_norm(), relu(), linear(3)}, cross_entropy());
      job.optimizer = optimizer;
      job.clip = clip;
      job.groups = {{.match = "*.bias", .lr_scale = 2, .weight_decay = 0}};
      const Result result = run_on_gpu(job, {0, 1});
      EXPECT_EQ(result.stop.detail, "3 epochs");
    }
  }
}

TEST_F(OnCards, ListenersSeeAndSteerARunAsOnTheCpu) {
  Job job = smooth_job();

  std::vector<StepEvent> events;
  Hooks& hooks = add_hooks(job);
  hooks.traits.wants_gradient_norms = true;
  hooks.step = [&](const StepEvent& event, Control& control) {
    events.push_back(event);
    if (event.step == 2) control.set("optimizer.lr", 0.2);
  };
  hooks.validation = [](const ValidationEvent& event, Control& control) {
    event.evaluation.epoch == 1 ? control.keep_as_best() : control.stop({.reason = StopReason::early_stopping});
  };
  const Result found = run_on_gpu(job);
  EXPECT_EQ(found.stop.reason, StopReason::early_stopping);
  const Result expected = run(job);
  expect_same_moves(first_weights(job), found.model, expected.model, 1e-3);
  EXPECT_EQ(found.model.step(), 6);
  ASSERT_EQ(events.size(), 24);
  for (std::size_t i = 0; i < 12; ++i) {
    EXPECT_NEAR(events[i].loss, events[i + 12].loss, 1e-3);
    EXPECT_NEAR(events[i].gradient_norms.at("5.weight"), events[i + 12].gradient_norms.at("5.weight"), 1e-3);
  }
}

TEST_F(OnCards, ACheckpointMovesBetweenDevices) {
  const Scratch scratch;
  const auto resumed_after_step_4 = [&](const auto& first_run) {
    Job job = smooth_job();
    add_hooks(job).step = [&](const StepEvent& event, Control& control) {
      if (event.step == 4) control.save([&](const Checkpoint& checkpoint) { checkpoint.save(scratch / "saved"); });
    };
    first_run(job);
    job = smooth_job();
    job.resume = Checkpoint::load(scratch / "saved");
    return job;
  };
  const Job from_gpu = resumed_after_step_4([](const Job& job) { run_on_gpu(job); });
  EXPECT_EQ(to_vector(run_on_gpu(from_gpu).model.values()), to_vector(run_on_gpu(smooth_job()).model.values()));
  expect_as_on_the_cpu(smooth_job(), run(from_gpu));
  expect_as_on_the_cpu(smooth_job(), run_on_gpu(resumed_after_step_4([](const Job& job) { run(job); })));
}

TEST_F(OnCards, ASnapshotStaysAsItWasAndOutlivesTheRuntime) {
  Job job = network_job();
  Weights after_an_epoch;
  add_hooks(job).validation = [&](const ValidationEvent& event, Control&) {
    if (after_an_epoch.empty()) after_an_epoch = event.weights;
  };
  run_on_gpu(job);
  job.epochs = 1;
  EXPECT_EQ(to_vector(after_an_epoch.values()), to_vector(run_on_gpu(job).model.values()));
}

TEST_F(OnCards, ANanIsKeptOutAndBlamedOnItsTrainer) {
  Job job = job_with_sample(NAN, 0);
  const Result stopped = run_on_gpu(job, {2});
  EXPECT_EQ(stopped.stop.reason, StopReason::non_finite);
  EXPECT_EQ(stopped.stop.actor, "trainer 1");
  expect_as_on_the_cpu(job, stopped);
  EXPECT_EQ(run_on_gpu(job).stop.actor, "trainer 0");

  // The card has already begun the next step, from the weights that are thrown away.
  job.listeners = {nan_stop({.skip = NanStopOptions::all})};
  const Result skipped = run_on_gpu(job);
  EXPECT_EQ(skipped.skipped_steps, 1);
  expect_as_on_the_cpu(job, skipped);
}

TEST_F(OnCards, AStepThatOverflowsIsKeptOut) {
  Job job = job_with_sample(0, 0);
  job.optimizer = Sgd{.lr = 1e30, .weight_decay = 1e30};
  const Result result = run_on_gpu(job);
  EXPECT_EQ(result.stop.actor, "optimizer");
  EXPECT_EQ(to_vector(result.model.values()), to_vector(first_weights(job).values()));
}

TEST_F(OnCards, ABadLabelFailsItsOwnStepAndNoEarlierOne) {
  Job job = job_with_sample(0, 7);
  const Result failed = run_on_gpu(job);
  EXPECT_THAT(failed.stop.detail, HasSubstr("in step 3: cross_entropy: the label 7"));
  EXPECT_TRUE(failed.stop.bad_input);
  EXPECT_EQ(failed.steps, 2);

  add_hooks(job).step = [](const StepEvent& event, Control& control) {
    if (event.step == 2) control.stop({.reason = StopReason::early_stopping});
  };
  EXPECT_EQ(run_on_gpu(job).stop.reason, StopReason::early_stopping);
}

TEST_F(OnCards, AStreamIsScoredAndTrainedOn) {
  const auto result_of = [](const RuntimeOptions& options) {
    Job job = smooth_job();
    std::vector<std::uint64_t> indices(job.train->size());
    std::iota(indices.begin(), indices.end(), 0);
    Batch samples(job.train->schema(), indices.size());
    job.train->read({.indices = indices}, samples);
    const std::shared_ptr<Stream> pushed = stream(samples.schema());
    EXPECT_TRUE(pushed->push(samples));
    pushed->close();
    job.train = pushed;
    job.validation = nullptr;
    job.epochs.reset();
    return Cluster({1}, options).run(job);
  };
  const Result expected = result_of({});
  for (const Exchange exchange : {Exchange::host, Exchange::nccl}) {
    const Result found = result_of({.device = "cuda", .exchange = exchange});
    ASSERT_TRUE(found.ok()) << found.stop.detail;
    EXPECT_EQ(found.validation->samples, 203);
    EXPECT_NEAR((*found.validation)["loss"], (*expected.validation)["loss"], 1e-3);
  }
}

TEST_F(OnCards, TheParameterServerTrainsAsOnTheCpu) {
  using Mode = ParameterServer::Mode;
  Job job = smooth_job();
  for (const Mode mode : {Mode::async, Mode::geo, Mode::elastic, Mode::sync}) {
    job.topology = ParameterServer{.mode = mode, .portions = 5, .period = 4};
    const Result found = run_on_gpu(job, mode == Mode::sync ? Nodes{2, 1} : Nodes{0, 1});
    const Result expected = run(job, {1});
    ASSERT_TRUE(found.ok()) << found.stop.detail;
    expect_same_moves(first_weights(job), found.model, expected.model, 1e-3);
    EXPECT_NEAR((*found.validation)["loss"], (*expected.validation)["loss"], 1e-3);
  }
}

TEST_F(OnCards, APopulationTrainsAsOnTheCpu) {
  Job job = smooth_job();
  job.topology =
      Population{.members = 3, .interval = 4, .search = {{"optimizer.lr", {1e-3, 0.1, true}}}, .portions = 2};
  const Result found = run_on_gpu(job, {2, 1});
  ASSERT_TRUE(found.ok()) << found.stop.detail;
  EXPECT_EQ(to_vector(run_on_gpu(replay(job, found)).model.values()), to_vector(found.model.values()));
  expect_as_on_the_cpu(replay(job, found), run_on_gpu(replay(job, found)));

  job.steps = 1;
  job.topology = Population{.strategy = Evolution{0.1}, .members = 4};
  expect_as_on_the_cpu(job, run_on_gpu(job, {2, 1}));
}

TEST_F(OnCards, MembersOfOtherShapesTrainAsOnTheCpu) {
  Job job = smooth_job();
  job.epochs.reset();
  job.steps = 6;
  job.test = job.validation;
  const auto vary = [](Job& own, const Hyperparameters& settings) {
    const auto width = static_cast<std::size_t>(settings.at("width"));
    own.model = sequential({2, 4, 4}, {flatten(), linear(width), tanh(), linear(3)}, cross_entropy());
  };
  job.topology = Population{.strategy = Halving{2},
                            .members = 4,
                            .interval = 2,
                            .search = {{"width", {3, 20, false, true}}},
                            .portions = 2,
                            .vary = vary};
  const Result found = run_on_gpu(job, {2, 1});
  ASSERT_TRUE(found.ok()) << found.stop.detail;
  const Result expected = run(job);
  EXPECT_THAT(to_vector(found.model.values()), near(to_vector(expected.model.values()), 1e-4F));
  EXPECT_NEAR(found.test.value()["loss"], expected.test.value()["loss"], 1e-4);
}

TEST_F(OnCards, NcclAveragesOverAllOfThem) {
  const Nodes all = {cuda_cards()};
  std::cout << "NCCL ranks: " << all[0] << '\n';
  expect_as_on_the_cpu(smooth_job(), Cluster(all, {.device = "cuda", .exchange = Exchange::nccl}).run(smooth_job()));
  expect_as_on_the_cpu(smooth_job(),
                       Cluster(all, {.device = "cuda", .exchange = Exchange::nccl_bf16}).run(smooth_job()), 0.02);
  const Result stopped = Cluster(all, {.device = "cuda", .exchange = Exchange::nccl}).run(job_with_sample(NAN, 0));
  EXPECT_EQ(stopped.stop.actor, all[0] > 1 ? "trainer 1" : "trainer 0");
}

TEST_F(OnCards, WhatRunsOnlyOnTheCpuIsRefusedByName) {
  struct OwnLayer final : Layer {
    LayerSpec build(const Shape& input) override { return {.output = input}; }
    void forward(const LayerPass& /*pass*/) override {}
    void backward(const LayerPass& /*pass*/, const LayerGradients& /*gradients*/) override {}
  };
  struct OwnRule final : UpdateRule {
    void apply(const Update& /*update*/) const override {}
  };
  Job job = job_with_sample(0, 0);
  job.optimizer = CustomOptimizer{std::make_shared<OwnRule>()};
  EXPECT_THAT(refusal([&] { run_on_gpu(job); }), HasSubstr("a custom optimizer runs only on the CPU"));
  job.optimizer = Sgd{};
  job.model = sequential({1}, {linear(2), [] { return std::make_unique<OwnLayer>(); }}, cross_entropy());
  EXPECT_THAT(refusal([&] { run_on_gpu(job); }), HasSubstr("model.layers[1] runs only on the CPU"));
}

TEST_F(OnCards, WrongPlacementsAreRefused) {
  const auto refusal_of = [](const RuntimeOptions& options) { return refusal([&] { Runtime runtime(options); }); };
  for (const char* device :
       {"", "gpu", "cuda:", "cuda:0,", "cuda:-1", "cuda:0x", "cuda0", "cuda: 0", "cuda:9999999999"})
    EXPECT_THAT(refusal_of({.device = device}), HasSubstr("is not cpu, cuda, or a list")) << device;
  EXPECT_THAT(refusal_of({.device = "cuda:0,99"}), HasSubstr("there is no cuda:99"));
  EXPECT_THAT(refusal_of({.device = "cuda:0", .trainers = 2}), HasSubstr("2 trainers and 1 card"));
  EXPECT_THAT(refusal_of({.exchange = Exchange::nccl}), HasSubstr("NCCL needs the device cuda"));
  EXPECT_THAT(refusal_of({.device = "cuda:0,0", .exchange = Exchange::nccl}), HasSubstr("two trainers on one card"));
}

}  // namespace
}  // namespace troupe::test
