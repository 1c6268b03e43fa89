// Methods of a host's own.

#include <cmath>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/methods.hpp"

namespace troupe::test {
namespace {

Result run_script(const Script& script, MethodSpec spec = {.name = "mine", .period = 2}) {
  Job job = counting_job();
  job.steps = 8;
  job.topology = scripted(std::move(spec), script);
  return run(job, {1, 1});
}

TEST(Method, GradientsOfOneReplicaStepTheModelAsSyncAveragingDoes) {
  Job job = network_job();
  job.optimizer = Sgd{.lr = 0.05, .momentum = 0.9};
  job.topology = Sync{1};
  const Result sync = run(job);
  job.topology = gradient_method(1);
  // The network has a batch norm, whose statistics must move too.
  EXPECT_THAT(to_vector(run(job, {0, 1}).model.values()),
              testing::Pointwise(testing::FloatNear(1e-4F), to_vector(sync.model.values())));
}

TEST(Method, AGradientAndAStepAreWhatTrainDoes) {
  const auto in_two_verbs = [](Method::Replica& replica) -> Method::Task {
    while (replica.batches_left() > 0) {
      const Method::Weighted gradient = co_await replica.gradient();
      replica.step(gradient.values);
    }
    replica.give_to_gather(replica.state().weights, 1);
  };
  const auto take_first = [](Method::Round& round) -> Method::Task {
    const std::vector<Method::Weighted> all = co_await round.gather();
    round.model().weights = all[0].values;
  };
  Job job = network_job();
  // With clipping, the gradient would be scaled in two steps, and rounded twice.
  job.clip = {};
  job.topology = Sync{1};
  const Result sync = run(job);
  job.topology =
      scripted({.name = "mine", .replicas = 1, .period = 7, .keeps_state = true}, {in_two_verbs, take_first});
  EXPECT_EQ(to_vector(run(job).model.values()), to_vector(sync.model.values()));
}

TEST(Method, VectorsArriveInTheOrderThatTheyWereSent) {
  const auto train = [](Method::Replica& replica) -> Method::Task {
    co_await replica.train();
    replica.send(1 - replica.index(), Method::Vector(std::vector<float>(500'000, 3)));
    replica.send(1 - replica.index(), {});
    const Method::Vector large = co_await replica.receive(1 - replica.index());
    const Method::Vector empty = co_await replica.receive(1 - replica.index());
    EXPECT_EQ(large.size(), 500'000);
    EXPECT_TRUE(empty.empty());
  };
  const auto combine = [](Method::Round& round) -> Method::Task {
    round.model().weights = Method::Vector(std::vector{1.0F});
    co_return;
  };
  EXPECT_TRUE(run_script({train, combine}).ok());
}

TEST(Method, AModelThatIsNotFiniteIsNeverKept) {
  const auto combine = [](Method::Round& round) -> Method::Task {
    const float value = round.steps_before() == 0 ? 7 : NAN;
    round.model().weights = Method::Vector(std::vector{value});
    co_return;
  };
  const Result result = run_script({.combine = combine});
  EXPECT_EQ(result.stop.reason, StopReason::non_finite);
  EXPECT_EQ(result.stop.detail, "mine gave a non-finite update in step 5");
  EXPECT_EQ(result.model["w"][0], 7);
}

TEST(Method, NeitherIsAReplicasState) {
  const auto train = [](Method::Replica& replica) -> Method::Task {
    co_await replica.train();
    if (replica.index() == 1) replica.state().numbers = {HUGE_VAL};
  };
  EXPECT_EQ(run_script({.train = train}, {.name = "mine", .keeps_state = true}).stop.reason, StopReason::non_finite);
}

TEST(Method, MistakesAreNamed) {
  using Replica = Method::Replica;
  using Round = Method::Round;
  using Task = Method::Task;
  const std::vector<std::pair<Script, std::string>> mistakes = {
      {{.train = [](Replica& replica) -> Task { co_await replica.train(1); }}, "ended with 1 of its batches unused"},
      {{.train = [](Replica& replica) -> Task { co_await replica.receive(2); }}, "there is no replica 2"},
      {{.train = [](Replica&) -> Task { throw std::runtime_error("no idea"); }}, "mine failed in step 1: no idea"},
      {{.train = [](Replica& replica) -> Task {
         replica.state().weights = Method::Vector(std::vector<float>(3));
         co_await replica.train();
       }},
       "a replica must have 1 weights, not 3"},
      {{}, "mine never changed the model"},
      {{.train = [](Replica& replica) -> Task { co_return replica.step({}); }}, "only once after each gradient()"},
      {{.train = [](Replica& replica) -> Task { co_return replica.give_to_reduce(replica.state().weights, -1); }},
       "at least 0, not -1"},
      {{.train = [](Replica& replica) -> Task {
         co_await replica.train();
         replica.give_to_reduce(replica.state().weights, 1);
       }},
       "combine did not reduce"},
      {{.combine = [](Round& round) -> Task { co_await round.reduce(1); }}, "every replica must call give_to_reduce"},
      {{.combine = [](Round& round) -> Task {
         co_await round.gather();
         co_await round.gather();
       }},
       "combine can gather only once"},
      {{.combine = [](Round& round) -> Task { co_return round.model().vectors.resize(1); }},
       "the 0 vectors of the spec"}};
  for (const auto& [script, words] : mistakes) {
    const Result result = run_script(script);
    EXPECT_EQ(result.stop.reason, StopReason::failed);
    EXPECT_THAT(result.stop.detail, HasSubstr(words));
  }
}

/// Replicas count their rounds, and the model is their mean count, made on demand.
Script counting_rounds(double weight) {
  const auto train = [weight](Method::Replica& replica) -> Method::Task {
    co_await replica.train();
    std::vector<double>& rounds = replica.state().numbers;
    rounds.push_back(0);
    if (replica.round().batches() > 0) co_return;
    replica.give_to_reduce(Method::Vector(std::vector{static_cast<float>(rounds.size())}), weight);
  };
  const auto combine = [](Method::Round& round) -> Method::Task {
    if (round.batches() > 0) co_return;
    const Method::Weighted mean = co_await round.reduce(1);
    round.model().weights = mean.values;
  };
  return {train, combine};
}

TEST(Method, MakingTheModelLeavesTheReplicasAsTheyWere) {
  Job job = counting_job();
  job.steps = 8;
  job.validation = job.train;
  job.validate_every = 2;
  job.topology =
      scripted({.name = "mine", .period = 1, .keeps_state = true, .makes_model_on_demand = true}, counting_rounds(1));
  // Four rounds of training, and the last without batches.
  EXPECT_EQ(run(job, {1, 1}).model["w"][0], 5);
}

TEST(Method, AModelOnDemandNeedsStatesAndWeights) {
  MethodSpec spec{.name = "mine", .makes_model_on_demand = true};
  EXPECT_THAT(refusal([&] { run_script({}, spec); }), HasSubstr("needs keeps_state"));
  spec.keeps_state = true;
  EXPECT_THAT(run_script(counting_rounds(0), spec).stop.detail, HasSubstr("the weights total 0"));
}

TEST(Method, WhatHasNoWeightDoesNotSpoilTheMean) {
  const auto train = [](Method::Replica& replica) -> Method::Task {
    co_await replica.train();
    replica.give_to_reduce(Method::Vector(std::vector{replica.index() == 0 ? NAN : 3.0F}), replica.index());
  };
  const auto combine = [](Method::Round& round) -> Method::Task {
    const Method::Weighted mean = co_await round.reduce(1);
    round.model().weights = mean.values;
  };
  EXPECT_EQ(run_script({train, combine}).model["w"][0], 3);
}

TEST(Method, NodesAndCheckpointsAreComparedByItsSpec) {
  Job job = counting_job();
  job.topology = scripted({.name = "mine", .settings = {{"rate", "2"}}, .period = 3}, {});
  EXPECT_THAT(describe(job), testing::IsSupersetOf(Settings{
                                 {"topology.type", "mine"}, {"topology.rate", "2"}, {"topology.period", "3"}}));
  job.topology = std::shared_ptr<const Method>();
  EXPECT_THAT(refusal([&] { describe(job); }), HasSubstr("null method"));
}

TEST(Method, AJobFileNamesItOnlyForTheHostThatHasIt) {
  const OwnTopologies own = {{"ring", [](const JobSection& keys) {
                                keys.allow({"type", "replicas"});
                                return ring_method(keys.required<std::uint32_t>("replicas"));
                              }}};
  const std::string text = "[topology]\ntype = 'ring'\nreplicas = 3";
  const Job parts = network_job();
  const Job job = JobFile::parse(text, {}, own).with({.model = parts.model, .train = parts.train}).job("");
  EXPECT_EQ(describe(job).at("topology.replicas"), "3");
  EXPECT_THAT(refusal([&] { JobFile::parse(text, {"topology.replica=1"}, own); }),
              HasSubstr("did you mean topology.replicas"));
  EXPECT_THAT(refusal([&] { JobFile::parse(text); }), HasSubstr("cannot be \"ring\""));
  EXPECT_THAT(refusal([&] { JobFile::parse("", {}, {{"gossip", own.at("ring")}}); }), HasSubstr("not built in"));
}

}  // namespace
}  // namespace troupe::test
