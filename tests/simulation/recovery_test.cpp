// Runs that are killed, cancelled or cut off at any moment must end as a calm one does.

#include "actors/topologies/parameter_server/topology.hpp"
#include "core/archive.hpp"
#include "tests/simulation/storms.hpp"
#include "tests/support/tables.hpp"

namespace troupe::test {
namespace {

using Mode = ParameterServer::Mode;

/// It overfits and has a listener that decides by its own state, so the best model depends on every event.
Job deciding_job(bool has_tables, const Topology& topology) {
  Job job = has_tables ? click_job() : network_job();
  job.topology = topology;
  job.epochs.reset();
  job.steps = 40;
  job.batch = 8;
  job.validate_every = 4;
  job.optimizer = Adam{.lr = 0.2};
  job.listeners = {early_stopping({.patience = 4})};
  add_hooks(job).step = [](const StepEvent& event, Control& control) {
    control.set("optimizer.lr", 0.2 + (0.001 * (control.state()["losses"] += event.loss)));
  };
  return job;
}

/// A coordinator, some other nodes, and a folder.
class Trial {
 public:
  Trial(std::uint64_t seed, Job job, Placement coordinator)
      : world(seed), job_(std::move(job)), own_(std::move(coordinator)) {
    job_.model_file = folder_ / "model.safetensors";
    job_.listeners.push_back(checkpoints({.folder = folder_.path(), .every_steps = 12}));
    Hooks& hooks = add_hooks(job_);
    hooks.traits.name = "faults";
    hooks.start = [this](auto&, auto&) { ++starts; };
    hooks.step = [this](const StepEvent& event, auto&) {
      if (event.step == fault_step_ && fault_)
        world.schedule(Seconds(world.random().uniform(0, 0.04F)), std::exchange(fault_, nullptr));
    };
    start_coordinator();
  }

  void start_coordinator(std::optional<std::uint64_t> steps = std::nullopt) {
    if (steps) job_.steps = steps;
    Job own = job_;
    own.resume = latest_checkpoint(folder_.path());
    world.add_node(own, own_, true);
  }

  NodeId start_node(std::uint32_t trainers, bool serves) {
    return world.add_node(job_, {.trainers = trainers, .serves = serves}, false);
  }

  /// Soon after some step between the first periodic checkpoint and the earliest end.
  void at_any_moment(std::function<void()> fault) {
    fault_step_ = 13 + world.random().below(7);
    fault_ = std::move(fault);
  }

  void kill_and_resume_coordinator() {
    if (world.result_of(world.leader())) return;
    world.crash(world.leader());
    world.schedule(Seconds(1), [this] { start_coordinator(); });
  }

  [[nodiscard]] std::filesystem::path model_file() const { return job_.model_file; }
  [[nodiscard]] const Result& result() const { return world.result_of(world.leader()).value(); }

  void expect_the_end_of(const Trial& calm) const {
    ASSERT_EQ(result().stop.detail, calm.result().stop.detail);
    EXPECT_EQ(result().steps, calm.result().steps);
    EXPECT_EQ(result().samples, calm.result().samples);
    EXPECT_EQ(result().lost_updates, 0);
    EXPECT_EQ(result().best.value().step, calm.result().best.value().step);
    EXPECT_EQ(losses(), calm.losses());
    for (const std::string& file : {std::string("model.safetensors"), periodic_checkpoint_name(result().steps)})
      EXPECT_EQ(numbers_in(file), calm.numbers_in(file)) << file;
  }

  [[nodiscard]] std::vector<float> numbers_in(const std::string& file) const {
    const Weights weights = load_weights(folder_ / file);
    std::vector<float> numbers = to_vector(weights.values());
    if (!weights.tables()) return numbers;
    for (const auto& [key, row] : rows_of(weights, "embedding")) numbers.insert(numbers.end(), row.begin(), row.end());
    return numbers;
  }

  World world;
  int starts = 0;

 private:
  [[nodiscard]] std::vector<double> losses() const {
    std::vector<double> all;
    for (const Evaluation& evaluation : result().evaluations) all.push_back(evaluation["loss"]);
    return all;
  }

  Scratch folder_;
  Job job_;
  Placement own_;
  std::uint64_t fault_step_ = 0;
  std::function<void()> fault_;
};

/// Calls `check(job, calm, seed)` for models with and without tables.
void for_each_job(const Topology& topology, std::uint64_t seeds,
                  const std::function<void(const Job&, const Trial&, std::uint64_t)>& check) {
  for (const bool has_tables : {false, true}) {
    if (has_tables && !std::holds_alternative<ParameterServer>(topology)) continue;
    SCOPED_TRACE(has_tables ? "tables" : "dense");
    const Job job = deciding_job(has_tables, topology);
    Trial calm(0, job, {});
    calm.world.run();
    ASSERT_TRUE(calm.result().ok()) << calm.result().stop.detail;
    for_each_seed(seeds, [&](std::uint64_t seed) { check(job, calm, seed); });
  }
}

constexpr ParameterServer in_step{.mode = Mode::sync, .portions = 2};

TEST(RecoverySimulation, AKilledCoordinatorsListenersDecideAsInACalmRun) {
  for (const Topology& topology : std::vector<Topology>{in_step, Sync{2}, LocalSgd{.replicas = 2, .period = 2}}) {
    SCOPED_TRACE(topology.index());
    for_each_job(topology, topology.index() == 0 ? 8 : 16, [](const Job& job, const Trial& calm, std::uint64_t seed) {
      Trial trial(seed, job, {.nodes = 3, .serves = seed % 2 == 0, .copies = seed % 4 == 0 ? 1U : 2U});
      for (int i = 0; i < 2; ++i) trial.start_node(1, true);
      trial.at_any_moment([&] { trial.kill_and_resume_coordinator(); });
      trial.world.run();
      trial.expect_the_end_of(calm);
      EXPECT_EQ(trial.numbers_in("best.ckpt"), calm.numbers_in("best.ckpt"));
    });
  }
}

TEST(RecoverySimulation, WhenAShardsLastCopyDiesTheWholeRunGoesBack) {
  for_each_job(in_step, 8, [](const Job& job, const Trial& calm, std::uint64_t seed) {
    Trial trial(seed, job, {.nodes = 2});
    const NodeId victim = trial.start_node(1, true);
    trial.at_any_moment([&] { trial.world.crash(victim); });
    trial.world.run();
    trial.expect_the_end_of(calm);
    EXPECT_EQ(trial.numbers_in("best.ckpt"), calm.numbers_in("best.ckpt"));
  });
}

TEST(RecoverySimulation, ServersThatComeBackAfterTheCoordinatorFrozeLoseNothing) {
  for_each_job(in_step, 6, [](const Job& job, const Trial& calm, std::uint64_t seed) {
    Trial trial(seed, job, {.nodes = 3, .copies = 2});
    const std::array servers = {trial.start_node(1, true), trial.start_node(1, true)};
    const bool are_prompt = seed % 2 == 0;
    trial.at_any_moment([&] {
      trial.world.freeze(trial.world.leader(), 1.125 * World::failure_timeout);
      for (const NodeId server : servers) trial.world.freeze(server, (are_prompt ? 1.75 : 6) * World::failure_timeout);
    });
    trial.world.run();
    trial.expect_the_end_of(calm);
    EXPECT_LE(trial.starts, are_prompt ? 1 : 2);
  });
}

TEST(RecoverySimulation, AStreamCannotGoBackSoItsRunFails) {
  World world(1);
  const auto make_job = [](const Data& data) {
    Job job = table_job(data);
    job.epochs.reset();
    return job;
  };
  const auto pushed = stream({{"input", ColumnType::keys}});
  Batch samples(pushed->schema(), 50);
  for (std::uint64_t i = 0; i < samples.size(); ++i) samples.set_keys("input", i, {&i, 1});
  ASSERT_TRUE(pushed->push(samples));
  pushed->close();
  Job job = make_job(pushed);
  NodeId victim = 0;
  add_hooks(job).step = [&](const StepEvent& event, auto&) {
    if (event.step == 20) world.crash(victim);
  };
  world.add_node(job, {.nodes = 2}, true);
  victim = world.add_node(make_job(stream(pushed->schema())), {.trainers = 0}, false);
  world.run();
  const Stop& stop = world.result_of(world.leader()).value().stop;
  EXPECT_EQ(stop.reason, StopReason::failed);
  EXPECT_THAT(stop.detail, HasSubstr("lost its last copy after step 20, and a stream cannot be read again"));
}

TEST(RecoverySimulation, TheEvaluationAtAStepLimitLeavesNoTraceInALongerRun) {
  for_each_job(in_step, 6, [](Job job, const Trial& calm, std::uint64_t seed) {
    job.steps = (2 * (seed % 6)) + 1;
    Trial trial(seed, job, {.shards = 2});
    trial.world.run();
    const Result& first = trial.result();
    const bool is_best = first.best.value().step == first.steps;
    EXPECT_EQ(trial.numbers_in("model.safetensors") == trial.numbers_in(periodic_checkpoint_name(first.steps)),
              is_best);
    if (first.model.tables() && is_best) {
      EXPECT_EQ(rows_of(first.model, "embedding"), rows_of(load_weights(trial.model_file()), "embedding"));
    }
    trial.start_coordinator(40);
    trial.world.run();
    trial.expect_the_end_of(calm);
  });
}

class OneTrainerSimulation : public testing::TestWithParam<Mode> {
 protected:
  const ParameterServer topology{.mode = GetParam(), .period = 3};
};
INSTANTIATE_TEST_SUITE_P(Modes, OneTrainerSimulation, testing::Values(Mode::geo, Mode::elastic));

TEST_P(OneTrainerSimulation, ResumesWithItsOptimizerAfterACancelOrAKill) {
  for_each_job(topology, 12, [](const Job& job, const Trial& calm, std::uint64_t seed) {
    // The trainer is on the coordinator's node, alone or with a server, or else on the server's.
    const std::uint32_t trainers = seed % 3 == 2 ? 0 : 1;
    const bool is_alone = seed % 3 == 0;
    Trial trial(seed, job, {.trainers = trainers, .nodes = is_alone ? 1U : 2U, .copies = 2});
    if (!is_alone) trial.start_node(1 - trainers, true);
    const bool cancels = seed % 2 == 0;
    trial.at_any_moment([&] { cancels ? trial.world.cancel() : trial.kill_and_resume_coordinator(); });
    trial.world.run();
    if (trial.result().stop.reason == StopReason::cancelled) {
      trial.start_coordinator();
      if (!is_alone) trial.start_node(1 - trainers, true);
      trial.world.run();
    }
    trial.expect_the_end_of(calm);
  });
}

TEST_P(OneTrainerSimulation, KeepsItsOptimizerWhenServersComeAndDie) {
  for_each_job(topology, 8, [](const Job& job, const Trial& calm, std::uint64_t seed) {
    Trial trial(seed, job, {.nodes = 2, .copies = seed % 2 == 0 ? 1U : 2U});
    const NodeId victim = trial.start_node(0, true);
    trial.at_any_moment([&] {
      trial.world.crash(victim);
      trial.world.schedule(Seconds(0.03), [&] { trial.start_node(0, true); });
    });
    trial.world.run();
    trial.expect_the_end_of(calm);
  });
}

TEST(RecoverySimulation, ACheckpointHasEachTrainersCommittedStepsAndNoOthers) {
  for_each_seed(6, [](std::uint64_t seed) {
    Job job = deciding_job(true, ParameterServer{.mode = seed % 2 == 0 ? Mode::geo : Mode::elastic, .period = 2});
    job.listeners.clear();
    job.validate_every = 0;
    Trial trial(seed, job, {.trainers = 3});
    trial.at_any_moment([&] { trial.world.cancel(); });
    trial.world.run();
    trial.start_coordinator();
    trial.world.run();
    const Checkpoint last = latest_checkpoint(trial.model_file().parent_path()).value();
    std::uint64_t updates = 0;
    SavedServers saved;
    unpack(CheckpointContents::of(last).sections.at(SavedServers::section).payload, saved);
    for (const auto& [trainer, state] : saved.trainers) {
      updates += state.dense.updates;
      EXPECT_THAT(state.rows, testing::Not(testing::IsEmpty()));
    }
    EXPECT_EQ(updates, 40);
    EXPECT_EQ(saved.trainers.size(), 3);
  });
}

}  // namespace
}  // namespace troupe::test
