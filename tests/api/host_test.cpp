// The host stays in charge, and nothing waits for ever.

#include <malloc.h>

#include <atomic>
#include <cfenv>
#include <set>
#include <thread>

#include "api/environment.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

std::ptrdiff_t entries_in(const char* folder) { return std::distance(std::filesystem::directory_iterator(folder), {}); }

TEST(Run, IsWatchedPausedChangedAndStoppedFromAnyNode) {
  Job job = counting_job();
  job.hyperparameters = {{"direction", 1}};
  job.model = model_of([](Pass& pass, std::span<float> gradient) {
    gradient[0] = static_cast<float>(-pass.weight * pass.hyperparameters.at("direction"));
    return 0.0;
  });
  Cluster cluster({1, 1});
  const auto worker = cluster[1].start(job);
  worker.pause();
  EXPECT_TRUE(worker.snapshot().empty());
  const auto coordinator = cluster[0].start(job);
  ASSERT_TRUE(eventually([&] { return !worker.snapshot().empty(); }));
  EXPECT_FALSE(worker.wait_for(50ms));
  EXPECT_EQ(coordinator.snapshot().step(), 0);

  worker.unpause();
  ASSERT_TRUE(eventually([&] { return worker.snapshot().step() > 5; }));
  const Weights early = worker.snapshot();
  worker.set("direction", -1);
  ASSERT_TRUE(eventually([&] { return coordinator.snapshot()["w"][0] < 0; }));
  EXPECT_EQ(early["w"][0], early.step());
  EXPECT_THAT(refusal([&] { worker.set("dirction", 1); }), HasSubstr("\"dirction\" cannot be changed"));

  worker.stop();
  EXPECT_EQ(coordinator.wait().stop.reason, StopReason::cancelled);
  EXPECT_EQ(worker.wait().model["w"][0], coordinator.wait().model["w"][0]);
}

TEST(Run, InterruptsAModelThatWatchesItsToken) {
  std::atomic<bool> entered = false;
  Job job = counting_job();
  job.model = model_of([&](Pass& pass, std::span<float> gradient) {
    entered = true;
    gradient[0] = eventually([&] { return pass.stop.stop_requested(); }) ? 1 : 2;
    return 0.0;
  });
  Runtime runtime;
  const auto run = runtime.start(job);
  ASSERT_TRUE(eventually([&] { return entered.load(); }));
  run.stop();
  EXPECT_EQ(run.wait().stop.reason, StopReason::cancelled);
  EXPECT_EQ(run.wait().model["w"][0], 0);
}

TEST(Run, FailsByNameWhenACallOverrunsAndOnlyTheRuntimeWaitsForIt) {
  std::atomic<bool> released = false;
  std::atomic<int> returned = 0;
  std::atomic<int> entered = 0;
  const auto hang = [&] {
    ++entered;
    returned += eventually([&] { return released.load(); }) ? 1 : 0;
  };
  Job stuck_model = counting_job();
  stuck_model.model = model_of([&](auto&, auto) { return hang(), 0.0; });
  Job stuck_listener = counting_job();
  add_hooks(stuck_listener).step = [&](auto&, auto&) { hang(); };
  {
    Runtime impatient({.trainers = 1, .callback_timeout = 1s});
    Runtime hurried({.trainers = 1, .stop_timeout = 1s});
    const auto cancelled = hurried.start(stuck_model);
    const auto first = impatient.start(stuck_model);
    const auto second = impatient.start(stuck_listener);
    ASSERT_TRUE(eventually([&] { return entered == 3; }));
    cancelled.stop();
    EXPECT_EQ(first.wait().stop.detail,
              "trainer 0 failed in step 1: it did not return within the callback timeout of 1 s");
    EXPECT_EQ(second.wait().stop.actor, "listener hooks");
    EXPECT_EQ(cancelled.wait().stop.detail,
              "trainer 0 failed in step 1: it did not return within 1 s of being asked to stop");

    Job healthy = counting_job();
    healthy.steps = 3;
    EXPECT_TRUE(impatient.start(healthy).wait().ok());
    EXPECT_EQ(returned, 0);
    released = true;
  }
  EXPECT_EQ(returned, 3);
}

TEST(Run, OutlivesItsRuntime) {
  const auto orphan = Runtime().start(counting_job());
  orphan.stop();
  EXPECT_EQ(orphan.wait().stop.detail, "the runtime was destroyed");
}

TEST(Run, LetsGoOfTheHostsObjectsBeforeItReturns) {
  Job job = counting_job();
  job.steps = 30;
  const std::weak_ptr<const DataSource> data = job.train;
  Runtime runtime;
  const auto run = runtime.start(std::move(job));
  EXPECT_TRUE(run.wait().ok());
  EXPECT_TRUE(data.expired());
}

TEST(Runtime, RunsSeveralJobsAtOnceOnOneCluster) {
  const Result alone = run(network_job());
  Cluster cluster({1, 2});
  std::vector<troupe::Run> runs;
  for (const std::size_t node : {1, 1, 0, 0, 0, 1}) runs.push_back(cluster[node].start(network_job()));
  for (const auto& each : runs) EXPECT_EQ(to_vector(each.wait().model.values()), to_vector(alone.model.values()));
}

TEST(Runtime, KeepsToItsThreadBudgetAndCallsTheHookOnEach) {
  std::mutex mutex;
  std::multiset<ThreadRole> started;
  // ThreadSanitizer starts a thread of its own beside a process's first.
  std::jthread([] {}).join();
  const auto before = entries_in("/proc/self/task");
  Runtime runtime({.trainers = 3, .feeders = 1, .on_thread_start = [&](ThreadRole role, std::uint32_t) {
                     const std::scoped_lock lock(mutex);
                     started.insert(role);
                   }});
  Job job = network_job();
  std::ptrdiff_t during = 0;
  add_hooks(job).end = [&](auto&, auto&) { during = entries_in("/proc/self/task"); };
  EXPECT_TRUE(runtime.start(job).wait().ok());
  using enum ThreadRole;
  EXPECT_THAT(started, ElementsAre(trainer, trainer, trainer, feeder, actors));
  EXPECT_LE(during - before, 5);
}

TEST(Runtime, NeitherChangesNorFollowsTheHostsFloatingPointMode) {
  const Job job = network_job();
  const Result usual = run(job);
  std::fesetround(FE_UPWARD);
  const Result upward = Runtime().start(job).wait();
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(to_vector(upward.model.values()), to_vector(usual.model.values()));
  const volatile float denormal = 1e-40F;
  EXPECT_GT(denormal * 2, 0);
}

TEST(Runtime, PrintsNothingAndLogsOnlyToTheHostsSink) {
  std::string log;
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  run(network_job(), {1, 1});
  Job job = network_job();
  job.topology = Sync{.portions = 1};
  Cluster({2, 1}, {.log = [&](LogLevel, std::string_view line) { log += line; }}).run(job);
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(testing::internal::GetCapturedStdout(), "");
  EXPECT_THAT(log, HasSubstr("a batch has 1 portion, which leaves 1 spare node"));
}

TEST(Runtime, LevelsOffOverThreeHundredRuns) {
  Cluster kept({2, 1});
  const auto run_many = [&](int count) {
    for (int i = 0; i < count; ++i) {
      Job job = counting_job();
      job.steps = 12;
      add_hooks(job, ListenerMode::watch);
      add_hooks(job).step = [i](const StepEvent& event, Control& control) {
        if (event.step == 5 && i % 3 == 1) control.stop({.reason = StopReason::cancelled});
        if (event.step == 5 && i % 3 == 2) throw std::runtime_error("on purpose");
      };
      const Result result = i % 2 == 0 ? kept.run(job) : run(job);
      constexpr std::array reasons = {StopReason::finished, StopReason::cancelled, StopReason::failed};
      ASSERT_EQ(result.stop.reason, reasons.at(i % 3));
    }
  };
  run_many(30);
  const auto threads = entries_in("/proc/self/task");
  const auto descriptors = entries_in("/proc/self/fd");
  const std::size_t memory = mallinfo2().uordblks;
  run_many(270);
  // Sockets close, and timers lapse, a moment after their run.
  EXPECT_TRUE(eventually([&] { return entries_in("/proc/self/task") <= threads; }));
  EXPECT_TRUE(eventually([&] { return entries_in("/proc/self/fd") <= descriptors; }));
  // What glibc caches for each thread counts as in use, unless ctest has turned that off.
  const std::size_t slack = process_environment("GLIBC_TUNABLES") ? 10'000 : 1'000'000;
  EXPECT_TRUE(eventually([&] { return mallinfo2().uordblks <= memory + slack; })) << mallinfo2().uordblks - memory;
}

TEST(Runtime, PairsLaterRunsUpAfterOneNodeRefusesAJob) {
  Cluster cluster({1, 1});
  EXPECT_THROW(std::ignore = cluster[1].start({}), InputError);
  EXPECT_FALSE(cluster[0].start(counting_job()).wait_for(10ms));
  EXPECT_TRUE(cluster.run(network_job()).ok());
}

class Stalling final : public Metric {
 public:
  explicit Stalling(const std::atomic<bool>& released) : released_(released) {}
  [[nodiscard]] std::string name() const override { return "stalling"; }
  void add(std::span<const float> /*outputs*/, const Batch& /*batch*/, std::span<double> /*sums*/) const override {}
  [[nodiscard]] double value(std::span<const double> /*sums*/) const override {
    return eventually([&] { return released_.load(); }) ? 1 : 0;
  }

 private:
  const std::atomic<bool>& released_;
};

TEST(Runtime, HoldsAMetricToTheCallbackTimeoutToo) {
  std::atomic<bool> released = false;
  Job job = network_job();
  job.metrics = {std::make_shared<Stalling>(released)};
  Runtime runtime({.callback_timeout = 2s});
  EXPECT_THAT(runtime.start(job).wait().stop.detail, HasSubstr("did not return within the callback timeout"));
  released = true;
}

TEST(Runtime, GivesUpOnNodesThatNeverCome) {
  std::optional<Runtime> coordinator(std::in_place,
                                     RuntimeOptions{.listen = "127.0.0.1:0", .nodes = 2, .join_timeout = 0.1s});
  const std::string address = coordinator->address();
  EXPECT_THAT(coordinator->start(counting_job()).wait().stop.detail,
              HasSubstr("waited 0.1 s in vain for 1 more node of 2"));
  Runtime late({.join = address, .join_timeout = 0.5s});
  EXPECT_THAT(late.start(counting_job()).wait().stop.detail, HasSubstr("the run has ended: waited 0.1 s"));
  EXPECT_THAT(late.start(counting_job()).wait().stop.detail,
              HasSubstr("cannot reach " + address + ": it has not started this run"));
}

TEST(Runtime, WarnsOfASettingThatIsForAnotherMode) {
  const auto warnings_about = [](const ParameterServer& server) {
    std::string log;
    Job job = counting_job();
    job.steps = 3;
    job.topology = server;
    Runtime runtime({.trainers = 1, .log = [&](LogLevel level, std::string_view line) {
                       if (level == LogLevel::warning) log += line;
                     }});
    EXPECT_TRUE(runtime.start(job).wait().ok());
    return log;
  };
  EXPECT_EQ(warnings_about({.staleness = 0}), "topology.staleness has no effect in the mode async");
  EXPECT_EQ(warnings_about({.mode = ParameterServer::Mode::bounded, .staleness = 0}), "");
}

}  // namespace
}  // namespace troupe::test
