// What every_topology_test.cpp checks, as it holds for a population: a fault costs its member, and not the run.

#include <algorithm>
#include <atomic>
#include <cmath>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

class PopulationFaults : public testing::TestWithParam<Nodes> {
 protected:
  /// Three members count their steps. The last is the best, until `fault` meets it in step 3.
  static Job faulty_job(const GradientFunction& fault, double first_faulty = 2) {
    Job job = counting_job();
    job.hyperparameters = {{"number", 0}};
    job.model = model_of([=](Pass& pass, std::span<float> gradient) {
      gradient[0] = -static_cast<float>(pass.weight);
      const double number = pass.hyperparameters.at("number");
      return pass.training && pass.step == 3 && number >= first_faulty ? fault(pass, gradient) : -number * pass.weight;
    });
    job.steps = 6;
    job.topology = Population{.strategy = Grid{}, .interval = 2, .search = {{"number", {.values = {0, 1, 2}}}}};
    return job;
  }

  /// All members are scored so, after each step.
  static Job scored_job(const std::vector<double>& scores) {
    Job job = counting_job(scores);
    job.steps = scores.size();
    job.topology = Population{.strategy = Restarts{}, .members = 3, .interval = 1};
    return job;
  }

  static double nan_loss(Pass& /*pass*/, std::span<float> /*gradient*/) { return NAN; }

  Stop expect_the_others_to_go_on(const Job& job) {
    const Result result = cluster.run(job);
    EXPECT_EQ(result.stop.detail, "6 steps");
    EXPECT_EQ(result.leaderboard.at(0).member, 1);
    EXPECT_EQ(result.model["w"][0], 6);
    EXPECT_EQ(result.leaderboard.at(2).member, 2);
    return result.leaderboard[2].stopped.value_or(Stop{});
  }

  Cluster cluster{GetParam()};
  Scratch scratch;
};

TEST_P(PopulationFaults, AListenerStopsOneMemberOrAllAtTheEndOfTheRound) {
  Job job = faulty_job([](Pass&, std::span<float>) { return 800.0; });
  job.listeners = {early_stopping({.metric = "train_loss", .max_loss = 50})};
  job.listeners.push_back(nan_stop());
  const Result limited = cluster.run(job);
  EXPECT_EQ(limited.leaderboard.at(2).stopped.value().detail, "a step's loss of 100 is above 50");
  EXPECT_EQ(limited.samples, (6 + 6 + 4) * 8);

  job.listeners.clear();
  add_hooks(job).step = [](const StepEvent& event, Control& control) {
    if (event.loss > 50) control.stop({StopReason::early_stopping, "enough"});
  };
  const Result stopped = cluster.run(job);
  EXPECT_EQ(stopped.stop.detail, "enough");
  for (const Standing& standing : stopped.leaderboard) EXPECT_EQ(standing.evaluation.step, 4);
}

TEST_P(PopulationFaults, MembersThatAreAllStoppedEarlyStillHaveAWinner) {
  Job job = faulty_job(nan_loss, 9);
  add_hooks(job).validation = [](const ValidationEvent& event, Control& control) {
    control.stop_member(event.leaderboard[0].member, {StopReason::early_stopping, "it is good enough"});
  };
  const Result in_turn = cluster.run(job);
  EXPECT_EQ(in_turn.stop.detail, "every member has stopped, the best because it is good enough");
  EXPECT_EQ(in_turn.leaderboard.at(0).member, 2);
  EXPECT_EQ(in_turn.model["w"][0], 2);
  EXPECT_EQ(in_turn.validation.value()["loss"], -2);

  job.steps = 2;
  const Result at_the_end = cluster.run(job);
  EXPECT_EQ(at_the_end.leaderboard.at(0).member, 1);
  EXPECT_EQ(at_the_end.lineage.at(0).member, 1);
  EXPECT_EQ(at_the_end.validation.value()["loss"], -1);

  job.listeners = {early_stopping({.max_loss = -5})};
  const Result at_once = cluster.run(job);
  EXPECT_EQ(at_once.stop.reason, StopReason::early_stopping);
  EXPECT_EQ(at_once.model["w"][0], 2);
}

TEST_P(PopulationFaults, AListenerHearsEachMembersEpochsAndOneEnd) {
  for (const ListenerMode mode : {ListenerMode::decide, ListenerMode::watch, ListenerMode::watch_on_every_node}) {
    std::vector<std::string> heard(GetParam().size());
    cluster.run([&](std::size_t node) {
      Job job = counting_job();
      job.topology = Population{.strategy = Restarts{}, .members = 2};
      job.epochs = 3;
      job.batch = 40;
      Hooks& hooks = add_hooks(job, mode);
      std::string& log = heard[node];
      hooks.step = [&](const StepEvent& event, auto&) { log += "ab"[event.member.value()]; };
      hooks.epoch = [&](const EpochEvent& event, auto&) {
        log += "AB"[event.member.value()] + std::to_string(event.epoch);
      };
      hooks.validation = [&](const ValidationEvent& event, auto&) {
        log += " v" + std::to_string(std::lround(event.weights["w"][0])) + "/" +
               std::to_string(event.leaderboard.size()) + " ";
      };
      hooks.end = [&](auto&, auto&) { log += "end"; };
      return job;
    });
    for (std::size_t node = 0; node < heard.size(); ++node) {
      const bool listens = node == 0 || mode == ListenerMode::watch_on_every_node;
      EXPECT_EQ(heard[node], listens ? "abaA1bB1 v2/2 abaA2bB2 v4/2 abaA3bB3 v6/2 end" : "");
    }
  }
}

TEST_P(PopulationFaults, ASlowListenerGetsTheWeightsThatWereScored) {
  Job job = scored_job({9, 9, 9, 9, 1, 9, 9, 9, 9});
  job.listeners = {early_stopping({})};
  std::atomic<std::uint64_t> step = 0;
  add_hooks(job).step = [&](const StepEvent& event, auto&) { step = event.step; };
  float seen_late = 0;
  add_hooks(job, ListenerMode::watch).validation = [&](const ValidationEvent& event, auto&) {
    if (event.evaluation.step == 5 && eventually([&] { return step == 9; })) seen_late = event.weights["w"][0];
  };
  EXPECT_EQ(cluster.run(job).model["w"][0], 5);
  EXPECT_EQ(seen_late, 5);
}

TEST_P(PopulationFaults, ANanScoreNeverWinsAndAllNanIsAFailure) {
  Job job = scored_job({NAN, 0.8, NAN, 0.6, NAN});
  job.listeners = {early_stopping({.patience = 9})};
  const Result result = cluster.run(job);
  EXPECT_TRUE(result.ok());
  EXPECT_EQ(result.model["w"][0], 4);

  job = scored_job({NAN, NAN});
  job.listeners = {early_stopping({.patience = 9})};
  const Result all_nan = cluster.run(job);
  EXPECT_FALSE(all_nan.best);
  EXPECT_EQ(all_nan.stop.reason, StopReason::non_finite);
  EXPECT_EQ(all_nan.stop.detail, "no member has a finite loss");
}

TEST_P(PopulationFaults, SmallGainsDoNotResetPatience) {
  Job job = scored_job({1.0, 0.996, 0.993, 0.5});
  job.listeners = {early_stopping({.patience = 2, .min_delta = 0.01})};
  EXPECT_EQ(cluster.run(job).steps, 3);
}

TEST_P(PopulationFaults, PatienceAndTheBestModelOutlastAResume) {
  Job job = scored_job({5, 1, 2, 3, 4, 0, 0});
  job.listeners = {early_stopping({.patience = 3}), checkpoints({.folder = scratch.path()})};
  job.steps = 4;
  cluster.run(job);
  job.steps = 7;
  job.resume = latest_checkpoint(scratch.path());
  const Result result = cluster.run(job);
  EXPECT_EQ(result.stop.reason, StopReason::early_stopping);
  EXPECT_EQ(result.steps, 5);
  EXPECT_EQ(result.model["w"][0], 2);
  EXPECT_EQ(replay(job, result).steps, 2);
}

TEST_P(PopulationFaults, ALackOfMemoryFailsTheRunAndPicksNoWinner) {
  const std::vector<GradientFunction> faults = {
      [](Pass&, std::span<float>) -> double { throw std::bad_alloc(); },
      [](Pass&, std::span<float>) -> double { throw std::runtime_error("CUDA error: out of memory"); }};
  for (const GradientFunction& fault : faults) {
    EXPECT_EQ(cluster.run(faulty_job(fault)).stop.reason, StopReason::failed);
    Job evolving = counting_job();
    evolving.model = model_of(
        [&](Pass& pass, std::span<float> gradient) { return pass.weights[0] > 0 ? fault(pass, gradient) : 1.0; });
    evolving.steps = 1;
    evolving.validation = nullptr;
    evolving.topology = Population{.strategy = Evolution{}, .members = 4};
    EXPECT_EQ(cluster.run(evolving).stop.reason, StopReason::failed);
  }
}

TEST_P(PopulationFaults, AllMembersStartFromTheCoordinatorsFirstWeights) {
  const Result result = cluster.run([](std::size_t node) {
    Job job = counting_job();
    job.steps = 2;
    job.topology = Population{.strategy = Restarts{}, .members = 8, .interval = 2, .keep = 8};
    if (node == 0) job.init = Weights({{"w", {1}}}, {100});
    return job;
  })[0];
  ASSERT_EQ(result.leaderboard.size(), 8);
  for (const Standing& standing : result.leaderboard) EXPECT_EQ(standing.weights["w"][0], 102);
}

TEST_P(PopulationFaults, ANonFiniteValueIsNotAppliedAndStopsItsMember) {
  EXPECT_EQ(expect_the_others_to_go_on(faulty_job(nan_loss)).detail, "member 2 gave a non-finite loss in step 3");
  Job job = faulty_job([](Pass&, std::span<float> gradient) { return gradient[0] = INFINITY, 1.0; });
  EXPECT_EQ(expect_the_others_to_go_on(job).detail, "member 2 gave a non-finite gradient in step 3");
  job.listeners = {nan_stop({.skip = 1})};
  const Result skipped = cluster.run(job);
  EXPECT_EQ(skipped.leaderboard.at(0).member, 2);
  EXPECT_EQ(skipped.model["w"][0], 5);
  EXPECT_EQ(skipped.skipped_steps, 1);
}

TEST_P(PopulationFaults, PbtReplacesAMemberThatHasStopped) {
  Job job = faulty_job([](auto&, auto) -> double { throw std::runtime_error("diverged"); }, 0.5);
  job.topology = Population{.members = 8, .interval = 2, .search = {{"number", {.values = {0, 1}}}}};
  std::vector<std::ptrdiff_t> stopped;
  add_hooks(job).validation = [&](const ValidationEvent& event, auto&) {
    stopped.push_back(
        std::ranges::count_if(event.leaderboard, [](const Standing& each) { return each.stopped.has_value(); }));
  };
  for (const Standing& standing : cluster.run(job).leaderboard) EXPECT_EQ(standing.evaluation.step, 6);
  EXPECT_THAT(stopped, ElementsAre(0, testing::Gt(0), 0));
}

TEST_P(PopulationFaults, TheLastGoodCheckpointSurvivesANanInEveryMember) {
  Job job = faulty_job(nan_loss, 0);
  job.listeners = {checkpoints({.folder = scratch.path(), .every_steps = 1, .keep = 1}), nan_stop()};
  const Result result = cluster.run(job);
  EXPECT_EQ(result.stop.reason, StopReason::non_finite);
  EXPECT_EQ(result.stop.step, 3);
  EXPECT_EQ(result.model["w"][0], 2);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(scratch.path()), {}), 1);
  EXPECT_EQ(latest_checkpoint(scratch.path())->step(), 2);
}

TEST_P(PopulationFaults, AnExceptionCostsItsMemberUnlessItIsEveryonesOrTheInputs) {
  const auto throws = [](auto&, auto) -> double { throw std::logic_error("no such action"); };
  EXPECT_EQ(expect_the_others_to_go_on(faulty_job(throws)).detail, "member 2 failed in step 3: no such action");
  const Result all = cluster.run(faulty_job(throws, 0));
  EXPECT_EQ(all.stop.detail, "member 0 failed in step 3: no such action");
  EXPECT_EQ(all.steps, 2);
  EXPECT_TRUE(cluster.run(faulty_job([](auto&, auto) -> double { throw InputError("a bad label"); })).stop.bad_input);

  Job job = faulty_job(nan_loss, 9);
  add_hooks(job).step = [](const StepEvent& event, auto&) {
    if (event.step == 2) throw std::runtime_error("no display");
  };
  EXPECT_EQ(cluster.run(job).stop.detail, "listener hooks failed in step 2: no display");

  struct Broken final : SelectionRule {
    [[nodiscard]] std::vector<Replacement> select(std::span<const Standing> /*ranked*/, const SearchSpace& /*space*/,
                                                  Random& /*random*/) const override {
      return {{0, 99}};
    }
  };
  job = faulty_job(nan_loss, 9);
  std::get<Population>(job.topology).strategy = std::make_shared<Broken>();
  EXPECT_THAT(cluster.run(job).stop.detail,
              HasSubstr("the strategy failed in step 2: the selection rule named the member 99"));
  EXPECT_TRUE(cluster.run(scored_job({1, 2})).ok());
}

INSTANTIATE_TEST_SUITE_P(Faults, PopulationFaults, testing::Values(Nodes{4}, Nodes{0, 2, 2}));

}  // namespace
}  // namespace troupe::test
