#include <cmath>

#include "tests/simulation/storms.hpp"
#include "tests/support/jobs.hpp"

namespace troupe::test {
namespace {

/// Its gradient depends on the weights, the samples and the random numbers. Some members diverge, and some throw.
double wander(Pass& pass, std::span<float> gradient) {
  double loss = 0;
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    gradient[i] = pass.weights[i] + (pass.batch.dense("input")[0] * pass.random.uniform(-1, 1));
    loss += std::sin(50 * pass.weights[i]);
  }
  if (pass.step == 8 && loss > 1) throw std::runtime_error("off the map");
  return pass.step == 14 && loss > 1 ? NAN : loss;
}

class Company {
 public:
  Company(std::uint64_t seed, std::uint64_t kind) : world(seed) {
    const std::array<Strategy, 6> strategies = {Pbt{},       Truncation{}, Restarts{2},
                                                Evolution{}, Halving{2},   Hyperband{2}};
    Population population{.strategy = strategies.at(kind), .members = 6};
    if (kind != 3) population = {population.strategy, 6, 3, "", {{"optimizer.lr", {0.01, 0.1}}}, 2, 2};
    if (kind == 1) population.search.clear();
    if (kind > 3) {
      population.search.insert({{"size", {1, 30, false, true}}, {"batch", {.values = {2, 3}}}});
      population.vary = [](Job& job, const Hyperparameters& own) {
        job.model = model_of(wander, static_cast<std::size_t>(own.at("size")));
      };
    }
    job_ = {.model = model_of(wander, 20),
            .train = numbered(10),
            .validation = numbered(3),
            .steps = 23,
            .batch = 4,
            .topology = population,
            .listeners = {nan_stop(), early_stopping({})}};
    add_hooks(job_).step = [this](const StepEvent& event, Control& control) {
      if (event.step % 9 == 0) control.save([this](const Checkpoint& checkpoint) { saved_ = checkpoint; });
      on_step(event);
    };
  }

  void start_coordinator(std::uint32_t nodes, std::uint32_t trainers) {
    Job own = job_;
    own.resume = saved_;
    world.add_node(own, {.trainers = trainers, .nodes = nodes}, true);
  }

  NodeId start_worker() {
    const auto trainers = static_cast<std::uint32_t>(1 + world.random().below(2));
    return workers_.emplace_back(world.add_node(job_, {.trainers = trainers}, false, world.random().uniform(1, 4)));
  }

  [[nodiscard]] const Result& result() const { return world.result_of(world.leader()).value(); }

  /// All that the job decides.
  [[nodiscard]] std::string outcome() const {
    EXPECT_THAT(world.running(), testing::IsEmpty()) << "a node waits for ever";
    Result decided = result();
    decided.train_seconds = 0;
    decided.nodes.clear();
    decided.repeated_steps = 0;
    std::vector weights = {to_vector(decided.model.values()), to_vector(decided.ensemble.values())};
    for (const Standing& standing : decided.leaderboard) weights.push_back(to_vector(standing.weights.values()));
    for (const NodeId worker : workers_) {
      const std::optional<Result>& own = world.result_of(worker);
      EXPECT_TRUE(!own || !own->ok() || to_vector(own->model.values()) == weights[0]);
    }
    return to_json(decided) + testing::PrintToString(weights);
  }

  World world;
  std::function<void(const StepEvent&)> on_step = [](const StepEvent&) {};

 private:
  Job job_;
  std::optional<Checkpoint> saved_;
  std::vector<NodeId> workers_;
};

const std::string& calm_outcome(std::uint64_t kind) {
  static std::map<std::uint64_t, std::string> outcomes;
  if (!outcomes.contains(kind)) {
    Company alone(0, kind);
    alone.start_coordinator(1, 1);
    alone.world.run();
    EXPECT_EQ(alone.result().stop.detail, "23 steps");
    outcomes[kind] = alone.outcome();
  }
  return outcomes.at(kind);
}

TEST(PopulationSimulation, EndsAsACalmRunDoesWhateverHappens) {
  for_each_seed(360, [](std::uint64_t seed) {
    Company company(seed, seed % 6);
    World& world = company.world;
    Random& random = world.random();
    const auto workers = static_cast<std::uint32_t>(1 + random.below(4));
    company.start_coordinator(1 + workers, static_cast<std::uint32_t>(random.below(2)));
    for (std::uint32_t i = 0; i < workers; ++i) company.start_worker();
    const auto hit = [&] { strike(world, [&] { company.start_worker(); }, [&] { company.start_coordinator(1, 1); }); };
    company.on_step = [&, left = 10](const StepEvent& event) mutable {
      for (; left > 0 && event.member.value_or(0) == 0 && random.below(3) == 0; --left)
        world.schedule(Seconds(random.uniform(0, 0.2F)), hit);
    };
    EXPECT_TRUE(world.run());
    EXPECT_EQ(company.outcome(), calm_outcome(seed % 6));
  });
}

/// Calls `fault` on three workers, at some moment after step 12. Returns the steps that were repeated.
std::uint64_t repeats_after(std::uint64_t seed,
                            const std::function<void(Company&, const std::array<NodeId, 3>&)>& fault) {
  Company company(seed, seed % 3);
  company.start_coordinator(4, 0);
  const std::array workers = {company.start_worker(), company.start_worker(), company.start_worker()};
  company.on_step = [&, is_due = true](const StepEvent& event) mutable {
    if (event.step == 12 && std::exchange(is_due, false))
      company.world.schedule(Seconds(company.world.random().uniform(0, 0.08F)), [&] { fault(company, workers); });
  };
  company.world.run();
  EXPECT_EQ(company.outcome(), calm_outcome(seed % 3));
  return company.result().repeated_steps;
}

TEST(PopulationSimulation, ADeathAtAnyMomentCostsAtMostTheRoundInProgress) {
  for_each_seed(90, [](std::uint64_t seed) {
    EXPECT_LE(repeats_after(seed, [](Company& company, const auto& workers) { company.world.crash(workers[0]); }),
              6 * 3);
  });
}

TEST(PopulationSimulation, APoliteLeaveCostsNothing) {
  for_each_seed(30, [](std::uint64_t seed) {
    EXPECT_EQ(repeats_after(seed,
                            [](Company& company, const auto& workers) {
                              company.world.ask_to_leave(workers[0]);
                              company.world.ask_to_leave(workers[1]);
                            }),
              0);
  });
}

TEST(PopulationSimulation, MembersThatLoseEveryCopyAreMadeAgain) {
  std::uint64_t repeats = 0;
  for_each_seed(30, [&](std::uint64_t seed) {
    repeats += repeats_after(seed, [](Company& company, const auto& workers) {
      for (const NodeId worker : workers) company.world.crash(worker);
      company.start_worker();
    });
  });
  EXPECT_GT(repeats, 0);
}

}  // namespace
}  // namespace troupe::test
