#include <atomic>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>
#include <thread>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

Result run_with(const EarlyStoppingOptions& options, std::vector<double> scores = {}) {
  Job job = counting_job(std::move(scores));
  job.validate_every = 1;
  job.listeners = {early_stopping(options)};
  return run(job);
}

TEST(NanStop, StaysWhenOtherListenersAreSet) {
  Job job = counting_job();
  job.model = model_of([](Pass& /*pass*/, std::span<float> /*gradient*/) { return NAN; });
  job.listeners = {early_stopping({.patience = 9})};
  EXPECT_EQ(run(job).stop.reason, StopReason::non_finite);
}

TEST(EarlyStopping, StopsAtATarget) {
  const Result result = run_with({.target = 2}, {5, 3, 2, 1});
  EXPECT_EQ(result.stop.detail, "loss reached 2, with a target of 2");
  EXPECT_EQ(result.evaluations.size(), 3);
}

TEST(EarlyStopping, StopsAfterItsEpochs) {
  const Result result = run_with({.max_epochs = 2});
  EXPECT_EQ(result.stop.reason, StopReason::early_stopping);
  EXPECT_EQ(result.steps, 20);
}

TEST(EarlyStopping, StopsAfterItsTime) {
  EXPECT_EQ(run_with({.max_seconds = 0.05}).stop.detail, "the time limit of 0.05 s");
}

TEST(EarlyStopping, CountsSmallGainsThatAddUp) {
  EXPECT_EQ(run_with({.patience = 2, .min_delta = 0.01}, {1, 0.994, 0.988, 0.982, 0.976, 0.976, 0.976}).steps, 7);
  EXPECT_EQ(run_with({.patience = 1, .min_delta = 0.5}, {1, 0.9}).stop.detail,
            "loss did not improve by more than 0.5 for 1 evaluation");
}

TEST(EarlyStopping, RefusesAMetricThatIsNotReported) {
  const Result result = run_with({.metric = "acuracy"});
  EXPECT_TRUE(result.stop.bad_input);
  EXPECT_THAT(result.stop.detail, HasSubstr("\"acuracy\" is not reported; this job reports loss, train_loss"));
}

TEST(EarlyStopping, MakesTheTestScoreThatOfTheBestModel) {
  Job job = counting_job();
  job.model = model_of([](Pass& pass, std::span<float> gradient) {
    gradient[0] = -static_cast<float>(pass.weight);
    return (std::abs(pass.weights[0] - 20) + pass.batch.dense("input")[0]) * pass.weight;
  });
  job.validation = numbered(1);
  job.test = numbered(1, 7);
  job.listeners = {early_stopping({.patience = 1})};
  const Result result = run(job, {1, 1});
  EXPECT_EQ(result.steps, 30);
  EXPECT_EQ(result.best.value().epoch, 2);
  EXPECT_EQ(result.test.value()["loss"], 7);
}

TEST(EarlyStopping, IgnoresTheClosingEvaluationOfARunThatIsThenExtended) {
  const Scratch scratch;
  Job job = counting_job({9, 3, 1, 4, 9, 2, 9, 5, 9, 6});
  job.validate_every = 2;
  job.listeners = {early_stopping({.patience = 2}), checkpoints({.folder = scratch.path()})};
  job.steps = 3;
  EXPECT_EQ(run(job).model["w"][0], 3);
  job.steps.reset();
  job.resume = latest_checkpoint(scratch.path());
  const Result result = run(job);
  EXPECT_EQ(result.steps, 10);
  EXPECT_EQ(result.model["w"][0], 6);
}

TEST(WatchingListener, DoesNotHoldTheEndUpWithItsBacklog) {
  Job job = counting_job();
  job.batch = 80;
  job.epochs = 1000;
  add_hooks(job, ListenerMode::watch).epoch = [](auto&, auto&) {
    std::this_thread::sleep_for(std::chrono::milliseconds(500));
  };
  EXPECT_GT(run(job).dropped_events, 0);
}

TEST(WatchingListener, IsNotHurriedOnAnyNodeWhenTheRunEndsWell) {
  Job job = counting_job();
  job.steps = 1;
  std::atomic<int> unhurried = 0;
  add_hooks(job, ListenerMode::watch_on_every_node).end = [&](auto&, Control& control) {
    unhurried += control.stop_token().stop_requested() ? 0 : 1;
  };
  run(job, {1, 1});
  EXPECT_EQ(unhurried, 2);
}

TEST(Checkpoints, KeepTheLatestAndTheBest) {
  const Scratch scratch;
  Job job = counting_job({3, 1, 2, 2, 2, 2, 2});
  job.steps = 7;
  job.validate_every = 1;
  job.listeners = {checkpoints({.folder = scratch.path(), .every_steps = 2, .keep = 2})};
  run(job, {1, 1});
  std::set<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(scratch.path())) names.insert(entry.path().filename());
  EXPECT_THAT(names, ElementsAre("best.ckpt", "step-00000006.ckpt", "step-00000007.ckpt"));
  EXPECT_EQ(load_weights(scratch / "best.ckpt")["w"][0], 2);
  EXPECT_THAT(run(job).stop.detail, HasSubstr("holds checkpoints of another run"));
  EXPECT_EQ(latest_checkpoint(scratch.path())->step(), 7);
}

TEST(Checkpoints, AreFoundInARunsFolderAndBelowIt) {
  for (const char* place : {".", "checkpoints"}) {
    const Scratch scratch;
    Job job = counting_job();
    job.steps = 3;
    job.listeners = {checkpoints({.folder = scratch / place})};
    run(job);
    EXPECT_EQ(latest_checkpoint(scratch.path())->step(), 3);
    EXPECT_THAT(refusal([&] { const RunFolder anew(scratch.path(), false); }), HasSubstr("already holds a run"));
    EXPECT_EQ(RunFolder(scratch.path(), true).checkpoint_to_resume()->step(), 3);
  }
}

TEST(Checkpoints, ComeByTime) {
  const Scratch scratch;
  Job job = counting_job();
  job.listeners = {checkpoints({.folder = scratch.path(), .every_seconds = 0.01, .keep = 0})};
  Runtime runtime;
  const auto endless = runtime.start(job);
  EXPECT_TRUE(eventually([&] { return latest_checkpoint(scratch.path()).has_value(); }));
}

TEST(Checkpoints, AreWrittenWhileTrainingGoesOn) {
  Job job = counting_job();
  job.steps = 9;
  std::atomic<std::uint64_t> step = 0;
  float saved_late = 0;
  add_hooks(job).step = [&](const StepEvent& event, Control& control) {
    step = event.step;
    if (event.step != 2) return;
    control.save([&](const Checkpoint& checkpoint) {
      if (eventually([&] { return step == 9; })) saved_late = checkpoint.weights()["w"][0];
    });
  };
  run(job);
  EXPECT_EQ(saved_late, 2);
}

TEST(Checkpoints, FailTheRunOnAFullDiskAndKeepTheLastGoodOne) {
  const Scratch scratch;
  std::filesystem::create_symlink("/dev/full", scratch / "step-00000004.ckpt.partial");
  Job job = counting_job();
  job.steps = 4;
  job.listeners = {checkpoints({.folder = scratch.path(), .every_steps = 2, .keep = 1})};
  const Result result = run(job);
  EXPECT_EQ(result.stop.reason, StopReason::failed);
  EXPECT_THAT(result.stop.detail, HasSubstr("No space left on device"));
  EXPECT_GE(latest_checkpoint(scratch.path())->step(), 2);
}

std::vector<nlohmann::json> lines_of(const std::string& text) {
  std::vector<nlohmann::json> lines;
  std::istringstream input(text);
  for (std::string line; std::getline(input, line);) lines.push_back(nlohmann::json::parse(line));
  return lines;
}

TEST(MetricsLog, HasTimesAndNormsAndEachStepOnceAfterAResume) {
  const Scratch scratch;
  std::optional<Checkpoint> checkpoint;
  Job job = counting_job();
  job.steps = 5;
  job.listeners = {metrics_log({.file = scratch / "log", .gradient_norms = true})};
  capture_checkpoint(job, 3, checkpoint);
  run(job, {1, 1});
  std::ignore = scratch.write("log", scratch.read("log") + R"({"event":"st)");
  job.resume = checkpoint;
  run(job, {1, 1});

  std::string events;
  for (const nlohmann::json& line : lines_of(scratch.read("log"))) {
    events += line["event"].get<std::string>() + line["step"].dump() + " ";
    if (line["event"] != "step") continue;
    EXPECT_EQ(line["gradient_norms"]["w"], 1);
    EXPECT_GT(line["compute_seconds"], 0);
    EXPECT_GT(line["exchange_seconds"], 0);
    EXPECT_GE(line["wait_seconds"], 0);
  }
  EXPECT_EQ(events, "start0 step1 step2 step3 start3 step4 step5 validation5 end5 ");
}

TEST(WatchingListener, NeverHoldsTrainingUpAndCountsWhatItMisses) {
  Job job = counting_job();
  job.validation = nullptr;
  job.steps = 12000;
  job.validate_every = 12000;
  job.train = numbered(8 * *job.steps);
  std::atomic<bool> ended = false;
  add_hooks(job).end = [&](auto&, auto&) { ended = true; };
  std::uint64_t heard = 0;
  add_hooks(job, ListenerMode::watch).step = [&](auto&, auto&) {
    heard += eventually([&] { return ended.load(); }) ? 1 : 0;
  };
  const Result result = run(job, {1});
  EXPECT_GT(result.dropped_events, 0);
  // The one validation and the one epoch may be among them.
  EXPECT_NEAR(static_cast<double>(heard + result.dropped_events), 12001, 1);
}

TEST(DecidingListener, ChangesTheRateFromTheNextStepAndAcrossAResume) {
  std::optional<Checkpoint> checkpoint;
  Job job = counting_job();
  job.steps = 4;
  add_hooks(job).step = [](const StepEvent& event, Control& control) {
    if (event.step == 2) control.set("optimizer.lr", 10);
  };
  capture_checkpoint(job, 3, checkpoint);
  EXPECT_EQ(run(job).model["w"][0], 22);
  job.resume = checkpoint;
  EXPECT_EQ(run(job).model["w"][0], 22);
}

}  // namespace
}  // namespace troupe::test
