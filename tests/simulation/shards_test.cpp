// The parameter server in the simulation. Each sample has a weight and a row, which count the pushes that had it.

#include <algorithm>
#include <numeric>

#include "tests/simulation/storms.hpp"
#include "tests/support/tables.hpp"

namespace troupe::test {
namespace {

using Mode = ParameterServer::Mode;

constexpr std::size_t samples = 48;
constexpr std::uint64_t batch = 4;
constexpr std::uint64_t epochs = 5;

class Counter final : public Model {
 public:
  [[nodiscard]] ModelSpec spec() const override { return {.tensors = {{"w", {samples}}}, .tables = {{"t"}}}; }
  void name_keys(const Batch& given, std::span<std::vector<std::uint64_t>> keys) const override {
    keys[0] = given.keys("input").keys;
  }
  double gradient(Pass& pass, std::span<float> gradient) override {
    const std::vector<std::uint64_t>& keys = pass.batch.keys("input").keys;
    for (std::size_t i = 0; i < keys.size(); ++i) gradient[keys[i]] = pass.rows[0].gradient(i)[0] = -float{batch};
    return 0;
  }
};

class Fleet {
 public:
  Fleet(std::uint64_t seed, Mode mode, std::uint32_t copies) : world(seed), mode_(mode), copies_(copies) {
    job_ = {.model = [] { return std::make_unique<Counter>(); },
            .train = one_key_each(samples),
            .validation = one_key_each(9),
            .epochs = epochs,
            .batch = batch,
            .validate_every = 17,
            .optimizer = Sgd{.lr = 1},
            .topology = ParameterServer{.mode = mode, .staleness = 2, .portions = 3, .period = 2}};
    Hooks& hooks = add_hooks(job_);
    const auto save = [this](Control& control) {
      const auto write = [this](const Checkpoint& checkpoint) {
        checkpoint.save(scratch_ / "last.ckpt");
        saved = checkpoint;
      };
      control.save(write, {scratch_.path(), 3});
    };
    hooks.step = [this, save](const StepEvent& event, Control& control) {
      if (event.step % 13 == 0) save(control);
      on_step(event);
    };
    hooks.start = [this](const StartEvent&, Control&) { ++starts; };
    hooks.end = [save](const Result&, Control& control) { save(control); };
  }

  void start_coordinator(std::uint32_t nodes, bool serves) {
    Job own = job_;
    own.resume = saved;
    world.add_node(own, {.trainers = 0, .nodes = nodes, .serves = serves, .shards = 3, .copies = copies_}, true);
  }

  NodeId start_node(std::uint32_t trainers, bool serves) {
    return world.add_node(job_, {.trainers = trainers, .serves = serves}, false, world.random().uniform(1, 4));
  }

  [[nodiscard]] const Result& result() const { return world.result_of(world.leader()).value(); }

  /// Of each sample in the dense weights, and then in the table.
  [[nodiscard]] std::vector<float> counts() const {
    std::vector<std::uint64_t> keys(samples);
    std::iota(keys.begin(), keys.end(), 0);
    const Weights weights = saved.value().weights();
    std::vector<float> all = to_vector(weights["w"]);
    std::ranges::copy(weights.tables()->look_up("t", keys), std::back_inserter(all));
    return all;
  }

  void expect_every_push_once() const {
    ASSERT_THAT(world.running(), testing::IsEmpty()) << "a node waits for ever";
    ASSERT_EQ(result().stop.detail, "5 epochs");
    EXPECT_EQ(result().samples, epochs * samples);
    const std::vector<float> found = counts();
    if (mode_ == Mode::elastic) return;
    if (mode_ != Mode::geo) {
      EXPECT_THAT(found, testing::Each(epochs));
    } else {
      EXPECT_THAT(std::vector(found.begin(), found.begin() + samples),
                  near({found.begin() + samples, found.end()}, 1e-5F));
    }
  }

  World world;
  std::optional<Checkpoint> saved;
  /// One for each coordinator, and one for each return to a checkpoint.
  int starts = 0;
  std::function<void(const StepEvent&)> on_step = [](const StepEvent&) {};

 private:
  Mode mode_;
  std::uint32_t copies_;
  Scratch scratch_;
  Job job_;
};

Mode mode_for(std::uint64_t seed) { return static_cast<Mode>(seed % 5); }

TEST(ShardSimulation, EveryPushCountsOnceWhateverHappens) {
  for_each_seed(300, [](std::uint64_t seed) {
    Fleet fleet(seed, mode_for(seed), seed % 3 == 0 ? 1 : 2);
    World& world = fleet.world;
    Random& random = world.random();
    const auto others = static_cast<std::uint32_t>(random.below(4));
    fleet.start_coordinator(2 + others, random.below(2) == 0);
    fleet.start_node(1, true);
    for (std::uint32_t i = 0; i < others; ++i)
      fleet.start_node(static_cast<std::uint32_t>(random.below(3)), random.below(3) > 0);
    const auto replace = [&] { fleet.start_node(1, true); };
    const auto restart = [&] {
      fleet.start_coordinator(static_cast<std::uint32_t>(1 + random.below(2)), true);
      replace();
    };
    fleet.on_step = [&, left = 8](const StepEvent& event) mutable {
      for (; left > 0 && event.step < 50 && random.below(5) == 0; --left)
        world.schedule(Seconds(random.uniform(0, 0.03F)), [&] { strike(world, replace, restart); });
    };
    EXPECT_TRUE(world.run());
    fleet.expect_every_push_once();
  });
}

TEST(ShardSimulation, WithTwoCopiesServersMayDieOneAfterAnotherAtAnyMoment) {
  for_each_seed(100, [](std::uint64_t seed) {
    Fleet fleet(seed, mode_for(seed), 2);
    fleet.start_coordinator(7, false);
    fleet.start_node(2, false);
    std::vector<NodeId> servers(5);
    for (NodeId& server : servers) server = fleet.start_node(seed % 2, true);
    // A step that is taken without the last victim shows that its copies have been rebuilt.
    fleet.on_step = [&](const StepEvent& event) {
      if (event.nodes != 2 + servers.size() || servers.size() == 1) return;
      fleet.world.schedule(Seconds(fleet.world.random().uniform(0, 0.02F)),
                           [&, victim = servers.back()] { fleet.world.crash(victim); });
      servers.pop_back();
    };
    EXPECT_TRUE(fleet.world.run());
    fleet.expect_every_push_once();
    EXPECT_EQ(fleet.starts, 1);
    EXPECT_LT(servers.size(), 4);
  });
}

TEST(ShardSimulation, WithOneCopyADeadServerTakesAllShardsBackToTheCheckpoint) {
  Fleet fleet(1, Mode::sync, 1);
  fleet.start_coordinator(3, true);
  fleet.start_node(1, true);
  const NodeId victim = fleet.start_node(0, true);
  fleet.on_step = [&](const StepEvent& event) {
    if (event.step == 25 && fleet.starts == 1) fleet.world.crash(victim);
  };
  fleet.world.run();
  fleet.expect_every_push_once();
  EXPECT_EQ(fleet.starts, 2);
  // Steps 14 to 25, and perhaps the one that was out.
  EXPECT_THAT(fleet.result().repeated_steps, testing::AnyOf(12, 13));
}

TEST(ShardSimulation, WithOneCopyEveryNodeCanBeRestartedInTurn) {
  for_each_seed(40, [](std::uint64_t seed) {
    Fleet fleet(seed, mode_for(seed), 1);
    World& world = fleet.world;
    fleet.start_coordinator(3, false);
    std::vector old = {fleet.start_node(1, true), fleet.start_node(1, true)};
    fleet.on_step = [&, has_restarted = false](const StepEvent& event) mutable {
      if (event.step >= 20 && !std::exchange(has_restarted, true)) {
        world.schedule(Seconds(world.random().uniform(0, 0.01F)), [&] { world.crash(world.leader()); });
        world.schedule(Seconds(3), [&] { fleet.start_coordinator(seed % 2 == 0 ? 3 : 1, false); });
      } else if (event.step >= 50 - (10 * old.size()) && !old.empty()) {
        world.ask_to_leave(old.back());
        old.pop_back();
        fleet.start_node(1, true);
      }
    };
    EXPECT_TRUE(world.run());
    fleet.expect_every_push_once();
    EXPECT_EQ(fleet.starts, 2);
  });
}

TEST(ShardSimulation, TheLastServerLeavesItsShardsWithTheOthers) {
  Fleet fleet(1, Mode::async, 1);
  fleet.start_coordinator(3, false);
  fleet.start_node(1, false);
  const NodeId server = fleet.start_node(0, true);
  fleet.on_step = [&](const StepEvent& event) {
    if (event.step != 20) return;
    fleet.world.ask_to_leave(server);
    fleet.world.schedule(Seconds(10), [&, server] {
      EXPECT_EQ(fleet.world.result_of(server).value().stop.detail, "this node left the run");
      fleet.start_node(0, true);
    });
  };
  fleet.world.run();
  fleet.expect_every_push_once();
  EXPECT_EQ(fleet.starts, 1);
}

TEST(ShardSimulation, ARunThatDoesNotResumeIgnoresWhatServersStillHold) {
  Fleet fleet(1, Mode::async, 1);
  fleet.start_coordinator(2, false);
  fleet.start_node(1, true);
  std::uint64_t steps = 0;
  fleet.on_step = [&](const StepEvent&) {
    if (++steps != 20) return;
    fleet.world.crash(fleet.world.leader());
    fleet.world.schedule(Seconds(1), [&] {
      fleet.saved.reset();
      fleet.start_coordinator(2, false);
    });
  };
  fleet.world.run();
  fleet.expect_every_push_once();
  EXPECT_EQ(steps, 20 + fleet.result().steps);
}

}  // namespace
}  // namespace troupe::test
