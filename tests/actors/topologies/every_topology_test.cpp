// What must hold under every topology, in one process and across nodes. A new topology adds itself to `settings`.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/methods.hpp"

namespace troupe::test {
namespace {

using Mode = ParameterServer::Mode;

struct Setting {
  const char* name;
  Topology topology;
  /// Four trainers in all.
  Nodes nodes;
  /// Who gets the last sample of step 3: the last portion's trainer, or else the third in turn.
  std::string culprit = "3";
  /// Whether each step adds all of its change to the run's weights.
  bool adds_whole_steps = true;
  std::string culprit_of_step_4 = "3";
};

std::vector<Setting> settings() {
  const ParameterServer in_step{.mode = Mode::sync, .portions = 4};
  return {{"sync", Sync{4}, {4}},
          {"sync_on_three_nodes", Sync{4}, {2, 1, 1}},
          {"bf16_on_three_nodes", Sync{4, Compression::bf16}, {2, 1, 1}},
          {"local_sgd_on_three_nodes", LocalSgd{.replicas = 4}, {2, 1, 1}, "0", false, "0"},
          {"mixing", Mixing{.average_passes = true}, {4}, "0", false, "0"},
          {"gossip_on_three_nodes", Gossip{4, 0.5}, {2, 1, 1}, "2", false},
          {"threshold_on_three_nodes", ThresholdSharing{4}, {2, 1, 1}, "0", false, "0"},
          {"a_hosts_method_on_three_nodes", gradient_method(4), {2, 1, 1}, "0", false, "0"},
          {"shards_sync", in_step, {4}},
          {"shards_sync_on_three_nodes", in_step, {2, 1, 1}},
          {"async", ParameterServer{}, {4}, "2"},
          {"async_on_three_nodes", ParameterServer{}, {2, 1, 1}, "2"},
          {"bounded_on_three_nodes", ParameterServer{.mode = Mode::bounded}, {2, 1, 1}, "2"},
          {"geo_on_three_nodes", ParameterServer{.mode = Mode::geo}, {2, 1, 1}, "2", false},
          {"elastic_on_three_nodes", ParameterServer{.mode = Mode::elastic}, {2, 1, 1}, "2", false}};
}

class EveryTopology : public testing::TestWithParam<Setting> {
 protected:
  /// Validates after every step, with these scores.
  static Job scored_job(const std::vector<double>& scores) {
    Job job = counting_job(scores);
    job.topology = GetParam().topology;
    job.steps = scores.size();
    job.validate_every = 1;
    return job;
  }

  /// Counts its steps, but calls `fault` in the portion that has the last sample of step 3.
  static Job faulty_job(const GradientFunction& fault, std::uint64_t last_bad_step = 3) {
    Job job = scored_job(std::vector<double>(6));
    job.shuffle = false;
    job.model = model_of([=](Pass& pass, std::span<float> gradient) {
      gradient[0] = -static_cast<float>(pass.weight);
      const bool is_last = static_cast<int>(pass.batch.dense("input").back()) % 8 == 7;
      return pass.training && is_last && pass.step >= 3 && pass.step <= last_bad_step ? fault(pass, gradient) : 0;
    });
    return job;
  }

  static double nan_loss(Pass& /*pass*/, std::span<float> /*gradient*/) { return NAN; }

  /// The weight after so many good steps.
  float after(std::size_t steps) {
    if (GetParam().adds_whole_steps) return static_cast<float>(steps);
    return cluster.run(scored_job(std::vector<double>(steps))).model["w"][0];
  }

  const std::string culprit = "trainer " + GetParam().culprit;
  Cluster cluster{GetParam().nodes};
  Scratch scratch;
};

// Cluster::run checks that all nodes have the same step and reason.
TEST_P(EveryTopology, OneTrainerStopsAllAtTheSameStep) {
  Job job = faulty_job([](Pass&, std::span<float>) { return 800.0; });
  job.listeners = {early_stopping({.metric = "train_loss", .max_loss = 50})};
  const Result result = cluster.run(job);
  EXPECT_EQ(result.stop.reason, StopReason::early_stopping);
  EXPECT_EQ(result.stop.detail, "a step's loss of 100 is above 50");
  EXPECT_EQ(result.steps, 3);
}

TEST_P(EveryTopology, AListenerHearsEachEventOnce) {
  for (const ListenerMode mode : {ListenerMode::decide, ListenerMode::watch, ListenerMode::watch_on_every_node}) {
    std::vector<std::string> heard(GetParam().nodes.size());
    cluster.run([&](std::size_t node) {
      Job job = counting_job();
      job.topology = GetParam().topology;
      job.epochs = 3;
      job.batch = 40;
      Hooks& hooks = add_hooks(job, mode);
      std::string& log = heard[node];
      hooks.start = [&](auto&, auto&) { log += "start "; };
      hooks.step = [&](auto&, auto&) { log += "."; };
      hooks.validation = [&](const ValidationEvent& event, auto&) {
        const auto step = static_cast<float>(event.weights.step());
        log += "v" + std::to_string(std::lround(GetParam().adds_whole_steps ? event.weights["w"][0] : step));
      };
      hooks.epoch = [&](const EpochEvent& event, auto&) { log += "e" + std::to_string(event.epoch); };
      hooks.end = [&](auto&, auto&) { log += " end"; };
      return job;
    });
    for (std::size_t node = 0; node < heard.size(); ++node) {
      EXPECT_EQ(heard[node],
                node == 0 || mode == ListenerMode::watch_on_every_node ? "start ..v2e1..v4e2..v6e3 end" : "");
    }
  }
}

TEST_P(EveryTopology, ASlowListenerGetsTheWeightsThatWereScored) {
  Job job = scored_job({9, 9, 9, 9, 1, 9, 9, 9, 9});
  job.listeners = {early_stopping({})};
  std::atomic<std::uint64_t> step = 0;
  add_hooks(job).step = [&](const StepEvent& event, auto&) { step = event.step; };
  float seen_late = 0;
  add_hooks(job, ListenerMode::watch).validation = [&](const ValidationEvent& event, auto&) {
    if (event.evaluation.step == 5 && eventually([&] { return step == 9; })) seen_late = event.weights["w"][0];
  };
  const Result result = cluster.run(job);
  EXPECT_EQ(seen_late, after(5));
  EXPECT_EQ(result.model["w"][0], after(5));
  EXPECT_EQ(result.validation.value()["loss"], 1);
}

TEST_P(EveryTopology, ANanScoreIsNeverTheBest) {
  Job job = scored_job({NAN, 0.8, NAN, 0.6, -HUGE_VAL});
  job.listeners = {early_stopping({.patience = 9})};
  const Result result = cluster.run(job);
  EXPECT_EQ(result.best.value()["loss"], 0.6);
  EXPECT_EQ(result.model["w"][0], after(4));

  job = scored_job({NAN, NAN, NAN});
  job.listeners = {early_stopping({.patience = 9})};
  const Result all_nan = cluster.run(job);
  EXPECT_FALSE(all_nan.best);
  EXPECT_EQ(all_nan.model["w"][0], after(3));
}

/// One minus the output, which is the loss: a mirror of it, in which higher is better.
class Mirror final : public Metric {
 public:
  [[nodiscard]] std::string name() const override { return "mirror"; }
  void add(std::span<const float> outputs, const Batch& /*batch*/, std::span<double> sums) const override {
    sums[0] += 1 - outputs[0];
    sums[1] += 1;
  }
};

TEST_P(EveryTopology, SmallGainsDoNotResetPatience) {
  const std::vector<double> losses = {1.0, 0.996, 0.993, 0.5};
  for (const char* metric : {"loss", "mirror"}) {
    Job job = scored_job(losses);
    job.model = model_of([&](Pass& pass, std::span<float>) {
      pass.outputs = {static_cast<float>(losses[pass.step - 1])};
      return losses[pass.step - 1] * pass.weight;
    });
    job.metrics = {std::make_shared<Mirror>()};
    job.listeners = {early_stopping({.metric = metric, .patience = 2, .min_delta = 0.01})};
    const Result result = cluster.run(job);
    EXPECT_EQ(result.stop.reason, StopReason::early_stopping) << metric;
    EXPECT_EQ(result.steps, 3) << metric;
    EXPECT_EQ(result.best.value().step, 3) << metric;
  }
}

TEST_P(EveryTopology, PatienceAndTheBestModelOutlastAResume) {
  Job job = scored_job({5, 1, 2, 3, 4, 0, 0});
  job.listeners = {early_stopping({.patience = 3}), checkpoints({.folder = scratch.path()})};
  job.steps = 4;
  EXPECT_EQ(cluster.run(job).stop.reason, StopReason::finished);
  job.steps = 7;
  // The second resume finds a run that has already stopped.
  for (int resume = 0; resume < 2; ++resume) {
    job.resume = latest_checkpoint(scratch.path());
    const Result result = cluster.run(job);
    EXPECT_EQ(result.stop.reason, StopReason::early_stopping);
    EXPECT_EQ(result.steps, 5);
    EXPECT_EQ(result.model["w"][0], after(2));
  }
}

TEST_P(EveryTopology, ANonFiniteValueIsNotAppliedAndNamesItsTrainer) {
  const auto bad_gradient = [](float value) {
    return [value](Pass&, std::span<float> gradient) {
      gradient[0] = value;
      return 1.0;
    };
  };
  const std::vector<std::pair<GradientFunction, std::string>> faults = {{nan_loss, "loss"},
                                                                        {[](auto&, auto) { return INFINITY; }, "loss"},
                                                                        {bad_gradient(NAN), "gradient"},
                                                                        {bad_gradient(INFINITY), "gradient"}};
  for (const auto& [fault, value] : faults) {
    Job job = faulty_job(fault);
    job.clip.value = 5;
    const Result result = cluster.run(job);
    EXPECT_EQ(result.stop.reason, StopReason::non_finite);
    EXPECT_EQ(result.stop.detail, culprit + " gave a non-finite " + value + " in step 3");
    EXPECT_EQ(result.stop.actor, culprit);
    EXPECT_EQ(result.stop.step, 3);
    EXPECT_EQ(result.model["w"][0], after(2));
  }
}

TEST_P(EveryTopology, AFiniteGradientThatOverflowsTheOptimizerIsNotApplied) {
  Job job = faulty_job([](Pass&, std::span<float> gradient) { return gradient[0] = 1e30F; });
  job.optimizer = Adam{.lr = 1};
  job.listeners = {nan_stop({.skip = NanStopOptions::all})};
  const Result result = cluster.run(job);
  EXPECT_EQ(result.stop.reason, StopReason::finished);
  EXPECT_EQ(result.skipped_steps, 1);
  EXPECT_EQ(result.skipped_samples, 8);
  // Adam moves by its rate on a constant gradient, so its state is as good as the weights.
  if (GetParam().adds_whole_steps) {
    EXPECT_NEAR(result.model["w"][0], 5, 1e-4);
  }
}

TEST_P(EveryTopology, NanStopSkipsSoManyBadStepsInARow) {
  Job job = faulty_job(nan_loss, 4);
  job.listeners = {nan_stop({.skip = 2})};
  const Result result = cluster.run(job);
  EXPECT_EQ(result.skipped_steps, 2);
  EXPECT_EQ(result.steps, 6);
  if (GetParam().adds_whole_steps) {
    EXPECT_EQ(result.model["w"][0], 4.0F);
  }
  job.listeners = {nan_stop({.skip = 1})};
  EXPECT_EQ(cluster.run(job).stop.detail,
            "trainer " + GetParam().culprit_of_step_4 + " gave a non-finite loss in step 4, after 1 bad step in a row");
}

TEST_P(EveryTopology, TheLastGoodCheckpointSurvivesANanAtTheStepThatIsDue) {
  Job job = faulty_job(nan_loss);
  job.listeners = {checkpoints({.folder = scratch.path(), .every_steps = 1, .keep = 1, .best = ""})};
  EXPECT_FALSE(cluster.run(job).ok());
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 1);
  EXPECT_EQ(latest_checkpoint(scratch.path())->step(), 2);
  EXPECT_EQ(latest_checkpoint(scratch.path())->weights()["w"][0], after(2));
}

class Unreadable final : public DataSource {
 public:
  [[nodiscard]] Schema schema() const override { return {{"input"}}; }
  [[nodiscard]] std::uint64_t size() const override { return 80; }
  void read(const Selection& selection, Batch& /*batch*/) const override {
    if (selection.training && selection.indices.back() == 23) throw std::runtime_error("bad sector");
  }
};

TEST_P(EveryTopology, AnExceptionComesBackAndTheHostCanGoOn) {
  const auto expect_failure = [&](const Job& job, const std::string& detail) {
    const Result result = cluster.run(job);
    EXPECT_EQ(result.stop.reason, StopReason::failed);
    EXPECT_EQ(result.stop.detail, detail);
    EXPECT_THAT(detail, testing::StartsWith(result.stop.actor + " failed in step " + std::to_string(result.stop.step)));
    EXPECT_TRUE(cluster.run(scored_job({1, 2})).ok());
  };
  expect_failure(faulty_job([](auto&, auto) -> double { throw std::logic_error("no such action"); }),
                 culprit + " failed in step 3: no such action");
  expect_failure(faulty_job([](auto&, auto) -> double { throw 7; }),  // NOLINT(bugprone-std-exception-baseclass)
                 culprit + " failed in step 3: an exception that is not a std::exception");

  Job job = faulty_job(nan_loss, 0);
  job.train = std::make_shared<Unreadable>();
  expect_failure(job, "feeder " + GetParam().culprit + " failed in step 3: bad sector");

  for (const ListenerMode mode : {ListenerMode::decide, ListenerMode::watch}) {
    job = faulty_job(nan_loss, 0);
    add_hooks(job, mode).step = [](const StepEvent& event, auto&) {
      if (event.step == 2) throw std::runtime_error("no display");
    };
    expect_failure(job, "listener hooks failed in step 2: no display");
  }
}

INSTANTIATE_TEST_SUITE_P(Faults, EveryTopology, testing::ValuesIn(settings()),
                         [](const auto& each) { return each.param.name; });

}  // namespace
}  // namespace troupe::test
