#include <algorithm>
#include <cmath>
#include <numeric>

#include "actors/topologies/local/topology.hpp"
#include "core/archive.hpp"
#include "tests/simulation/storms.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/methods.hpp"

namespace troupe::test {
namespace {

constexpr std::size_t samples = 45;
constexpr std::size_t width = 70;
constexpr std::uint64_t epochs = 5;

/// Its gradient depends on the weights, the samples and the random numbers, so any slip changes the bits.
/// It also counts how often each sample was in an applied step.
class Witness final : public Model {
 public:
  [[nodiscard]] ModelSpec spec() const override {
    return {.tensors = {{"w", {width}}, {"uses", {samples}, false}}, .statistics = samples};
  }

  double gradient(Pass& pass, std::span<float> gradient) override {
    double loss = 0;
    for (const float sample : pass.batch.dense("input")) {
      if (pass.training) pass.statistics[static_cast<std::size_t>(sample)] += 1;
      for (std::size_t i = 0; i < width; ++i) gradient[i] += pass.weights[i] + (sample * pass.random.uniform(-1, 1));
      loss += std::sin(50 * pass.weights[0]);
    }
    return pass.training && pass.step == 7 ? HUGE_VAL : loss;
  }

  void update_state(std::span<float> weights, std::span<const double> statistics) const override {
    for (std::size_t i = 0; i < samples; ++i) weights[width + i] += static_cast<float>(statistics[i]);
  }
};

/// One run from start to end, through whatever its world does to it.
class Story {
 public:
  explicit Story(std::uint64_t seed, const Topology& topology = Sync{6}) : world(seed) {
    job = {.model = [] { return std::make_unique<Witness>(); },
           .train = numbered(samples),
           .validation = numbered(11),
           .epochs = epochs,
           .batch = 7,
           .validate_every = 4,
           .optimizer = Adam{.lr = 0.05},
           .topology = topology,
           .listeners = {early_stopping({})}};
    Hooks& hooks = add_hooks(job);
    const auto keep = [this](const Checkpoint& checkpoint) { saved = checkpoint; };
    hooks.step = [this, keep](const StepEvent& event, Control& control) {
      if (event.step % 5 == 0) control.save(keep);
      on_step(event);
    };
    hooks.end = [keep](const Result&, Control& control) { control.save(keep); };
  }

  void start_coordinator(std::uint32_t nodes, std::uint32_t trainers, std::uint32_t min_nodes = 1) {
    Job own = job;
    own.resume = saved;
    world.add_node(own, {.trainers = trainers, .nodes = nodes, .min_nodes = min_nodes}, true);
  }

  NodeId start_worker(std::uint32_t trainers = 1, double slowness = 1) {
    return workers.emplace_back(world.add_node(job, {.trainers = trainers}, false, slowness));
  }

  [[nodiscard]] const Result& result() const { return world.result_of(world.leader()).value(); }

  /// The last weights, the optimizer's state and the best weights.
  [[nodiscard]] std::vector<float> final_state() const {
    std::vector<float> all;
    for (const Floats& vector : pack(CheckpointContents::of(saved.value()).state).tensors)
      std::ranges::copy(vector.span(), std::back_inserter(all));
    return all;
  }

  World world;
  Job job;
  std::optional<Checkpoint> saved;
  std::vector<NodeId> workers;
  std::function<void(const StepEvent&)> on_step = [](const StepEvent&) {};
};

std::unique_ptr<Story> calm_story(const Topology& topology) {
  auto alone = std::make_unique<Story>(0, topology);
  alone->start_coordinator(1, 1);
  alone->world.run();
  return alone;
}

const Story& calm() {
  static const auto story = calm_story(Sync{6});
  return *story;
}

void expect_calm_ending(const Story& story, const Story& expected = calm()) {
  ASSERT_THAT(story.world.running(), testing::IsEmpty()) << "a node waits for ever";
  ASSERT_EQ(story.result().stop.detail, "5 epochs");
  EXPECT_EQ(story.result().samples, expected.result().samples);
  EXPECT_EQ(story.final_state(), expected.final_state());
  EXPECT_EQ(story.result().validation.value().values, expected.result().validation.value().values);
  for (const NodeId worker : story.workers) {
    const std::optional<Result>& result = story.world.result_of(worker);
    if (!result || !result->ok()) continue;
    EXPECT_EQ(to_vector(result->model.values()), to_vector(expected.result().model.values()));
  }
}

TEST(Simulation, ACalmRunUsesEachSampleOnceInEachEpochButForOneSkippedStep) {
  const Weights last = calm().saved.value().weights();
  EXPECT_EQ(calm().result().skipped_samples, 3);
  EXPECT_EQ(std::ranges::count(last["uses"], epochs), samples - 3);
  EXPECT_EQ(std::ranges::count(last["uses"], epochs - 1), 3);
  EXPECT_LT(calm().result().best.value().step, calm().result().steps);
}

void strike(Story& story) {
  strike(
      story.world, [&] { story.start_worker(1 + static_cast<std::uint32_t>(story.world.random().below(2))); },
      [&] { story.start_coordinator(1, 1); });
}

/// Faults come in bursts at random steps, so that they also hit regroupings and copies of the state.
std::unique_ptr<Story> stormy(std::uint64_t seed, const Topology& topology = Sync{6}) {
  auto owner = std::make_unique<Story>(seed, topology);
  Story& story = *owner;
  Random& random = story.world.random();
  const auto workers = static_cast<std::uint32_t>(1 + random.below(5));
  const auto trainers = static_cast<std::uint32_t>(random.below(3));
  story.start_coordinator(1 + workers, trainers, seed % 3 == 0 ? std::min(workers, 3U) : 1);
  for (std::uint32_t i = 0; i < workers; ++i)
    story.start_worker(1 + static_cast<std::uint32_t>(random.below(3)), random.uniform(1, 4));
  story.on_step = [&story, &random, left = 12](const StepEvent&) mutable {
    for (; left > 0 && random.below(3) == 0; --left)
      story.world.schedule(Seconds(random.uniform(0, 0.1F)), [&story] { strike(story); });
  };
  EXPECT_TRUE(story.world.run());
  return owner;
}

TEST(Simulation, EndsAsACalmRunDoesWhateverHappens) {
  std::uint64_t repeated = 0;
  const std::uint64_t seeds = for_each_seed(400, [&](std::uint64_t seed) {
    const auto story = stormy(seed);
    expect_calm_ending(*story);
    if (!HasFailure()) repeated += story->result().repeated_steps;
  });
  if (!HasFailure() && seeds > 50) {
    EXPECT_GE(repeated, seeds) << "the faults hardly hit anything";
  }
}

TEST(Simulation, SoDoLocalSgdMixingAnd16Bits) {
  for (const Topology& topology : std::vector<Topology>{LocalSgd{3, 1, true, OuterOptimizer{}}, Mixing{2, false, true},
                                                        Sync{6, Compression::fp16}, Sync{6, Compression::bf16}}) {
    const auto expected = calm_story(topology);
    for_each_seed(100, [&](std::uint64_t seed) { expect_calm_ending(*stormy(seed, topology), *expected); });
  }
}

TEST(Simulation, GossipAndThresholdSharingFinishWhateverHappens) {
  for (const Topology& topology : std::vector<Topology>{Gossip{3, 0.4}, ThresholdSharing{3, 0.01}}) {
    for_each_seed(150, [&](std::uint64_t seed) {
      const auto story = stormy(seed, topology);
      ASSERT_THAT(story->world.running(), testing::IsEmpty()) << "a node waits for ever";
      ASSERT_EQ(story->result().stop.detail, "5 epochs");
      EXPECT_EQ(story->result().samples, calm().result().samples);
      SavedMethod saved;
      unpack(CheckpointContents::of(story->saved.value()).sections.at(SavedMethod::section).payload, saved);
      if (const std::vector<double>& shares = saved.numbers; !shares.empty()) {
        EXPECT_NEAR(std::accumulate(shares.begin(), shares.end(), 0.0), 1, 1e-12);
      } else {
        EXPECT_EQ(to_vector(story->saved.value().weights()["uses"]), to_vector(calm().saved.value().weights()["uses"]));
      }
    });
  }
}

TEST(Simulation, SoDoesAHostsMethodThatSendsGathersAndStepsTheModel) {
  for (const Topology& topology : std::vector<Topology>{ring_method(5), gradient_method(3)}) {
    const auto expected = calm_story(topology);
    for_each_seed(100, [&](std::uint64_t seed) { expect_calm_ending(*stormy(seed, topology), *expected); });
  }
}

TEST(Simulation, FederatedTrainingUsesEachNodesSamplesOnceAnEpochOrCountsThemLost) {
  for_each_seed(100, [](std::uint64_t seed) {
    Story story(seed, LocalSgd{.period = 2});
    const auto holding = [&](std::size_t first, std::size_t count) {
      Job own = story.job;
      own.train = local(numbered(count, first));
      return own;
    };
    story.world.add_node(holding(0, 24), {.nodes = 3}, true);
    story.world.add_node(holding(24, 16), {.trainers = 2}, false);
    const NodeId victim = story.world.add_node(holding(40, 5), {}, false);
    story.on_step = [&](const StepEvent& event) {
      if (seed % 2 == 0 && event.step == 10)
        story.world.schedule(Seconds(story.world.random().uniform(0, 0.02F)), [&] { story.world.crash(victim); });
    };
    ASSERT_TRUE(story.world.run());
    const Result& result = story.result();
    ASSERT_EQ(result.stop.detail, "5 epochs");
    const std::uint64_t seen = result.samples + result.skipped_samples + result.lost_samples;
    EXPECT_THAT(seen, seed % 2 == 0 ? testing::AnyOf((40 * epochs) + 10, (40 * epochs) + 15)
                                    : testing::Matcher<std::uint64_t>(samples * epochs));
  });
}

TEST(Simulation, WithAModelOnDemandALostReplicaStartsFromAnother) {
  int restarts = 0;
  // A replica's weights are the step count, and the model's are -1.
  const auto train = [&restarts](Method::Replica& replica) -> Method::Task {
    const Method::Round& round = replica.round();
    Method::Vector& weights = replica.state().weights;
    if (round.steps_before() > 0) {
      EXPECT_EQ(weights[0], round.steps_before());
      if (round.is_fresh(replica.index())) ++restarts;
    }
    co_await replica.train();
    weights = round.make(weights.size(), [&](std::size_t) { return round.steps_before() + round.batches(); });
  };
  const auto combine = [](Method::Round& round) -> Method::Task {
    if (round.batches() > 0) co_return;
    round.model().weights = round.make(round.model().weights.size(), [](std::size_t) { return -1; });
  };
  const MethodSpec spec{.name = "mine", .period = 1, .keeps_state = true, .makes_model_on_demand = true};
  for_each_seed(20, [&](std::uint64_t seed) {
    Story story(seed, scripted(spec, {train, combine}));
    story.start_coordinator(2, 1);
    const NodeId victim = story.start_worker();
    story.on_step = [&](const StepEvent& event) {
      if (event.step == 4) story.world.schedule(Seconds(0), [&] { story.world.crash(victim); });
    };
    ASSERT_TRUE(story.world.run());
    EXPECT_TRUE(story.result().ok()) << story.result().stop.detail;
  });
  EXPECT_GT(restarts, 0);
}

TEST(Simulation, AMethodThatWouldWaitForEverFails) {
  const auto detail_of = [](const Script& script) {
    Story story(1, scripted({.name = "stuck", .replicas = 3}, script));
    story.start_coordinator(2, 1);
    story.start_worker();
    EXPECT_TRUE(story.world.run());
    return story.result().stop.detail;
  };
  const auto receive_first = [](Method::Replica& replica) -> Method::Task {
    co_await replica.train();
    co_await replica.receive((replica.index() + 1) % 3);
  };
  EXPECT_THAT(detail_of({.train = receive_first}),
              testing::MatchesRegex("stuck would wait for ever after step 0: replica . waits for .* has not sent"));
  int calls = 0;
  const auto gather_once = [&calls](Method::Round& round) -> Method::Task {
    if (calls++ == 0) co_await round.gather();
  };
  EXPECT_THAT(detail_of({.combine = gather_once}), HasSubstr("on one node, and"));
}

TEST(Simulation, ReplaysASeedExactly) {
  EXPECT_EQ(stormy(5)->world.trace(), stormy(5)->world.trace());
  EXPECT_NE(stormy(5)->world.trace(), stormy(6)->world.trace());
}

TEST(Simulation, ADeathCostsAtMostOneStepAndAPoliteLeaveNone) {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    Story story(seed);
    const bool politely = seed % 2 == 0;
    story.start_coordinator(3, 1);
    story.start_worker();
    const NodeId victim = story.start_worker();
    story.on_step = [&](const StepEvent& event) {
      if (event.step != 10) return;
      story.world.schedule(Seconds(story.world.random().uniform(0, 0.01F)),
                           [&] { politely ? story.world.ask_to_leave(victim) : story.world.crash(victim); });
    };
    story.world.run();
    expect_calm_ending(story);
    EXPECT_LE(story.result().repeated_steps, politely ? 0 : 1) << seed;
  }
}

TEST(Simulation, TheSenderOrTheReceiverOfTheStateMayDieAtAnyMoment) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    Story story(seed);
    story.start_coordinator(2, 1);
    const NodeId donor = story.start_worker();
    story.on_step = [&](const StepEvent& event) {
      if (event.step != 10) return;
      const NodeId newcomer = story.start_worker();
      story.world.schedule(Seconds(0.0005 * static_cast<double>(seed)),
                           [&, newcomer] { story.world.crash(seed % 2 == 0 ? donor : newcomer); });
    };
    story.world.run();
    expect_calm_ending(story);
  }
}

TEST(Simulation, WaitsBelowTheMinimumAndIgnoresWhatADroppedNodeSaysLate) {
  Story story(1);
  story.start_coordinator(3, 1, 3);
  story.start_worker();
  const NodeId sleeper = story.start_worker();
  std::vector<Time> times;
  story.on_step = [&](const StepEvent& event) {
    EXPECT_GE(event.nodes, 3);
    times.push_back(story.world.now());
    if (event.step != 10) return;
    // It wakes in the middle of a round that the others have long since given up.
    story.world.schedule(Seconds(0.002), [&] { story.world.freeze(sleeper, Seconds(5.1)); });
    story.world.schedule(Seconds(5), [&] { story.start_worker(); });
  };
  story.world.run();
  expect_calm_ending(story);
  EXPECT_GE(times.at(11) - times.at(9), Seconds(5));
  EXPECT_TRUE(story.world.result_of(story.workers.back()).value().ok());
}

TEST(Simulation, FailsWhenTheMinimumIsNotRegained) {
  Story story(1);
  story.start_coordinator(2, 1, 2);
  const NodeId worker = story.start_worker();
  story.on_step = [&](const StepEvent& event) {
    if (event.step == 11) story.world.crash(worker);
  };
  story.world.run();
  EXPECT_EQ(story.result().stop.detail, "waited 60 s in vain for 1 more node of 2");
  EXPECT_EQ(story.saved.value().step(), 11);
}

TEST(Simulation, NodesGiveUpOnACoordinatorThatStaysAway) {
  for (const bool frozen : {false, true}) {
    Story story(1);
    story.start_coordinator(3, 1);
    story.start_worker();
    story.start_worker();
    story.on_step = [&](const StepEvent& event) {
      if (event.step != 10) return;
      frozen ? story.world.freeze(story.world.leader(), Seconds(100)) : story.world.crash(story.world.leader());
      story.world.schedule(World::failure_timeout + World::rejoin_timeout + Seconds(1), [&] {
        for (const NodeId worker : story.workers)
          EXPECT_THAT(story.world.result_of(worker).value().stop.detail, HasSubstr("lost the coordinator"));
      });
    };
    EXPECT_TRUE(story.world.run());
  }
}

TEST(Simulation, ASlowNodeGetsFewerPortions) {
  const auto seconds_with = [](double slowness) {
    Story story(1);
    story.job.batch = samples;
    story.job.epochs = 60;
    story.job.topology = Sync{32};
    story.start_coordinator(2, 1);
    story.start_worker(1, slowness);
    story.world.run();
    return story.result().train_seconds;
  };
  // With equal shares it would take ten times as long.
  EXPECT_LT(seconds_with(10), 4 * seconds_with(1));
}

}  // namespace
}  // namespace troupe::test
