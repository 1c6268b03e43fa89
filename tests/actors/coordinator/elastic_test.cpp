// Nodes that come and go, on real threads and sockets. The simulation covers many more orders of events.

#include <atomic>
#include <thread>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

using namespace std::chrono_literals;

TEST(Elastic, ANewcomerHearsTheStartAndEndsWithTheSameResult) {
  Runtime first({.trainers = 1, .listen = "127.0.0.1:0"});
  Runtime second({.trainers = 1, .join = first.address()});
  Job job = counting_job();
  std::atomic<bool> heard_start = false;
  add_hooks(job, ListenerMode::watch_on_every_node).start = [&](const StartEvent& event, auto&) {
    heard_start = heard_start || event.step > 0;
  };
  add_hooks(job).step = [](const StepEvent& event, Control& control) {
    if (event.nodes == 2) control.stop({});
  };
  const auto coordinator = first.start(job);
  ASSERT_TRUE(eventually([&] { return coordinator.snapshot().step() > 3; }));
  const Result result = second.start(job).wait();
  EXPECT_EQ(to_json(result), to_json(coordinator.wait()));
  EXPECT_EQ(result.model["w"][0], result.steps);
  EXPECT_TRUE(heard_start);
}

TEST(Elastic, LocalDataThatLeavesWithItsNodeIsCountedAsLost) {
  Cluster cluster({1, 1});
  const auto job_for = [](std::size_t first) {
    return Job{.model = counting_job().model, .train = local(numbered(20, first)), .epochs = 2, .batch = 4};
  };
  const auto worker = cluster[1].start(job_for(20));
  Job job = job_for(0);
  // The request crosses the network, so the steps wait for it to have had its effect.
  std::uint64_t shared_steps = 0;
  add_hooks(job).step = [&](const StepEvent& event, auto&) {
    if (event.step == 3) worker.leave();
    if (event.nodes == 2 && ++shared_steps >= 3) std::this_thread::sleep_for(200ms);
  };
  const Result result = cluster[0].start(job).wait();
  EXPECT_EQ(worker.wait().stop.detail, "this node left the run");
  EXPECT_EQ(result.lost_samples, 20 - (2 * shared_steps));
  EXPECT_EQ(result.samples + result.lost_samples, 60);
}

TEST(Elastic, ALongStepIsNotMistakenForADeath) {
  Job job = counting_job();
  job.steps = 1;
  job.validation = nullptr;
  job.topology = Sync{2};
  job.model = model_of([](auto&, auto) { return std::this_thread::sleep_for(3s), 0.0; });
  const Result result = Cluster({1, 1}, {.failure_timeout = 1s}).run(job);
  EXPECT_TRUE(result.ok());
  EXPECT_EQ(result.repeated_steps, 0);
}

TEST(Elastic, AWrongAdvertisedAddressCostsOnlyItsNodeAndIsNamed) {
  Cluster cluster({1, 1});
  const auto coordinator = cluster[0].start(counting_job());
  const auto worker = cluster[1].start(counting_job());
  ASSERT_TRUE(eventually([&] { return worker.snapshot().step() > 0; }));
  Runtime misled({.join = cluster[0].address(), .advertise = "127.0.1.1"});
  EXPECT_THAT(misled.start(counting_job()).wait().stop.detail,
              testing::ContainsRegex("advertises 127.0.1.1:[0-9]+: node 1 cannot reach .*refused"));
  const std::uint64_t step = worker.snapshot().step();
  EXPECT_TRUE(eventually([&] { return worker.snapshot().step() > step + 5; }));
}

TEST(Security, AnyAddressButLoopbackNeedsTlsOrConsent) {
  EXPECT_THAT(refusal([] { Runtime({.listen = "0.0.0.0:0"}); }), HasSubstr("0.0.0.0:0 is not a loopback address"));
  EXPECT_THAT(refusal([] { Runtime({.join = "127.0.0.1:1", .advertise = "0.0.0.0"}); }),
              HasSubstr("not a loopback address"));
  EXPECT_THAT(refusal([] { Runtime({.listen = "127.0.0.1:0", .tls = "/no/such/folder"}); }),
              HasSubstr("ca.pem: No such file"));
}

}  // namespace
}  // namespace troupe::test
