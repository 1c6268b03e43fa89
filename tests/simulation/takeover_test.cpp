// Leaders that are killed, frozen and cut off, in every topology.

#include <cmath>
#include <set>

#include "tests/simulation/storms.hpp"
#include "tests/support/mazes.hpp"
#include "tests/support/tables.hpp"

namespace troupe::test {
namespace {

enum class Kind : std::uint8_t {
  sync,
  local_sgd,
  servers_in_step,
  population,
  async,
  gossip,
  evolution,
  ppo,
  halving,
  tables
};

constexpr std::size_t sample_count = 24;
constexpr std::uint64_t epoch_count = 8;

double drift(Pass& pass, std::span<float> gradient) {
  double loss = 0;
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    gradient[i] = pass.weights[i] + (pass.batch.dense("input")[0] * pass.random.uniform(-1, 1));
    loss += std::sin(50 * pass.weights[i]);
  }
  return loss;
}

/// Each weight counts the pushes that had its sample.
double count_pushes(Pass& pass, std::span<float> gradient) {
  for (const float sample : pass.batch.dense("input")) gradient[static_cast<std::size_t>(sample)] = -4;
  return 0;
}

/// The best model, and the rate of each step, depend on all that the listeners have heard.
Job job_of(Kind kind) {
  constexpr ParameterServer one_step_at_a_time{.mode = ParameterServer::Mode::sync, .portions = 2};
  Job job{.model = model_of(drift, sample_count), .train = numbered(sample_count), .validation = numbered(5)};
  if (kind == Kind::tables) job = click_job();
  if (kind == Kind::ppo) job = {.model = ppo(in_mazes(2)), .validation = episodes(2)};
  const bool has_epochs = kind != Kind::tables && kind != Kind::ppo;
  job.epochs = has_epochs ? std::optional(epoch_count) : std::nullopt;
  job.steps = has_epochs ? std::nullopt : std::optional(48);
  job.batch = 4;
  job.validate_every = 4;
  job.listeners = {early_stopping({})};
  switch (kind) {
    case Kind::ppo: job.batch = 16; [[fallthrough]];
    case Kind::sync: job.topology = Sync{4}; break;
    case Kind::local_sgd: job.topology = LocalSgd{3, 1, true, OuterOptimizer{}}; break;
    case Kind::servers_in_step:
    case Kind::tables: job.topology = one_step_at_a_time; break;
    case Kind::gossip: job.topology = Gossip{3, 0.4}; break;
    case Kind::evolution: job.topology = Population{.strategy = Evolution{}, .members = 4}; break;
    case Kind::population:
      job.topology = Population{Pbt{}, 4, 4, "", {{"optimizer.lr", {0.01, 0.1}}}, 2, 2};
      return job;
    case Kind::halving:
      job.topology = Population{
          Halving{2}, 6, 4, "", {{"size", {1, 30, false, true}}}, 2, 2, [](Job& own, const Hyperparameters& settings) {
            own.model = model_of(drift, static_cast<std::size_t>(settings.at("size")));
          }};
      return job;
    case Kind::async:
      job.topology = ParameterServer{};
      job.model = model_of(count_pushes, sample_count);
      job.optimizer = Sgd{.lr = 1};
      job.listeners.clear();
      return job;
  }
  add_hooks(job).step = [](const StepEvent& event, Control& control) {
    control.set("optimizer.lr", 0.05 + (0.01 * std::sin(control.state()["losses"] += event.loss)));
  };
  return job;
}

/// A cluster in which any node may lead. It checks that all leaders together make one history.
class Succession {
 public:
  Succession(std::uint64_t seed, Kind kind, std::uint32_t count) : world(seed), kind_(kind) {
    nodes.push_back(add_node(true, count));
    while (nodes.size() < count) nodes.push_back(add_node(false, 1));
  }

  /// It joins through any node that is running.
  void add_worker() {
    const std::vector<NodeId> running = world.running();
    if (running.empty()) return;
    world.join_through(running[world.random().below(running.size())]);
    nodes.push_back(add_node(false, 1));
  }

  void restart_coordinator() { nodes.push_back(add_node(true, 3)); }

  /// As a person would, once no node is left.
  void resume() {
    heard_.clear();
    terms_.clear();
    nodes = {add_node(true, 1)};
  }

  void run() {
    ASSERT_TRUE(world.run());
    ASSERT_THAT(world.running(), testing::IsEmpty()) << "a node waits for ever";
  }

  /// That of a node which led to a good end.
  [[nodiscard]] const Result* result() const {
    for (const NodeId node : nodes) {
      const std::optional<Result>& own = world.result_of(node);
      if (world.leads(node) && own && own->ok()) return &*own;
    }
    return nullptr;
  }

  /// All that the job decides.
  [[nodiscard]] std::string outcome() const {
    if (result() == nullptr) return "no result";
    Result decided = *result();
    std::string counts = std::to_string(decided.steps) + " steps, samples: " + std::to_string(decided.samples);
    if (kind_ == Kind::gossip) return counts;
    const std::string model = bits_of(decided.model);
    if (kind_ == Kind::async) return counts + model;
    for (const NodeId node : nodes) {
      const std::optional<Result>& own = world.result_of(node);
      EXPECT_TRUE(!own || !own->ok() || bits_of(own->model) == bits_of(decided.model));
    }
    decided.train_seconds = 0;
    decided.nodes.clear();
    decided.repeated_steps = decided.bytes_sent = decided.dropped_events = 0;
    std::string text = to_json(decided) + model + bits_of(decided.ensemble) + bits_of(saved.value().weights());
    if (kind_ == Kind::tables) text += testing::PrintToString(rows_of(saved->weights(), "embedding"));
    return text;
  }

  World world;
  std::vector<NodeId> nodes;
  std::optional<Checkpoint> saved;
  int takeovers = 0;
  bool had_reset = false;
  /// These are called while a leader's listeners decide on a step, and while it writes a checkpoint.
  std::function<void(const StepEvent&)> on_step = [](const StepEvent&) {};
  std::function<void()> on_save = [] {};

 private:
  static std::string bits_of(const Weights& weights) {
    std::ostringstream text;
    for (const float value : weights.values()) text << std::hexfloat << value << ' ';
    return text.str();
  }

  NodeId add_node(bool coordinates, std::uint32_t count) {
    const auto id = std::make_shared<NodeId>();
    Job job = job_of(kind_);
    if (coordinates) job.resume = saved;
    Hooks& decider = add_hooks(job);
    decider.start = [this, id](const StartEvent& event, Control& control) {
      if (!event.is_takeover) return;
      ++takeovers;
      EXPECT_TRUE(terms_.insert(world.term_of(*id)).second) << "two leaders have one term";
      if (event.step > 0) save(control);
    };
    decider.step = [this](const StepEvent& event, Control& control) {
      if (event.step % 12 == 0) save(control);
      if (event.member.value_or(0) == 0) on_step(event);
    };
    decider.end = [this](const Result& ended, Control& control) {
      if (ended.ok()) save(control);
    };
    Hooks& watcher = add_hooks(job, ListenerMode::watch);
    watcher.start = [this](const StartEvent& event, Control&) {
      // A parameter server that has lost a shard goes back.
      if (!event.is_takeover) std::erase_if(heard_, [&](const auto& step) { return step.first > event.step; });
    };
    watcher.step = [this](const StepEvent& event, Control&) {
      EXPECT_TRUE(heard_.emplace(event.step, event.member.value_or(0)).second)
          << "step " << event.step << " was committed twice";
    };
    const Placement placement{.nodes = count, .takeover = true, .shards = 2, .copies = 2};
    return *id = world.add_node(job, placement, coordinates, world.random().uniform(1, 3));
  }

  void save(Control& control) {
    const auto write = [this](const Checkpoint& checkpoint) {
      if (saved && checkpoint.step() < saved->step()) {
        EXPECT_TRUE(had_reset) << "an old leader has written";
        return;
      }
      if (kind_ == Kind::tables) checkpoint.save(scratch_->path() / "last.ckpt");
      saved = checkpoint;
      on_save();
    };
    if (kind_ == Kind::tables && !scratch_) scratch_.emplace();
    control.save(write, scratch_ ? TableSaves{scratch_->path()} : TableSaves{});
  }

  Kind kind_;
  std::optional<Scratch> scratch_;
  std::set<std::uint64_t> terms_;
  /// The steps that watchers have heard of, with their members.
  std::set<std::pair<std::uint64_t, std::uint32_t>> heard_;
};

const std::string& calm_outcome_of(Kind kind) {
  static std::map<Kind, std::string> outcomes;
  if (!outcomes.contains(kind)) {
    Succession alone(0, kind, 1);
    alone.run();
    EXPECT_NE(alone.result(), nullptr);
    outcomes[kind] = alone.outcome();
  }
  return outcomes.at(kind);
}

/// Tables are saved to disk, which is slow, so they come seldom.
Kind kind_for(std::uint64_t seed) { return seed % 50 == 0 ? Kind::tables : static_cast<Kind>(seed % 9); }

void split(World& world, const std::vector<NodeId>& running, std::size_t first_part, Seconds duration) {
  for (std::size_t one = 0; one < first_part; ++one) {
    for (std::size_t other = first_part; other < running.size(); ++other)
      world.partition(running[one], running[other], duration);
  }
}

/// The others vote at once, while the first still has its lease. It may also be frozen for a part of that.
void reset_links(Succession& cluster, const std::vector<NodeId>& running, Seconds duration) {
  Random& random = cluster.world.random();
  cluster.had_reset = true;
  if (random.below(2) == 0) cluster.world.freeze(running[0], duration * random.uniform(0, 2));
  for (const NodeId other : std::span(running).subspan(1)) {
    if (random.below(5) > 0) cluster.world.reset(other, running[0], duration * random.uniform(0, 1));
  }
}

/// Mostly at the leader. A second fault may follow while its successor is being chosen.
void strike_a_leader(Succession& cluster, bool may_remove) {
  World& world = cluster.world;
  Random& random = world.random();
  std::vector<NodeId> running = world.running();
  if (running.size() < 2) return;
  if (random.below(4) == 0) std::swap(running[0], running[random.below(running.size())]);
  const Seconds duration(random.uniform(0.05F, 4));
  const std::uint64_t fault = random.below(may_remove ? 8 : 5);
  if (fault == 0) world.freeze(running[0], duration);
  if (fault == 1) reset_links(cluster, running, duration / 10);
  if (fault == 2 || fault == 3) split(world, running, 1 + random.below(running.size() - 1), duration);
  if (fault == 4) world.partition(running[0], running[1], duration);
  if (fault == 5 && !world.leads(running[1])) world.ask_to_leave(running[1]);
  if (fault > 5) world.crash(running[0]);
  if (fault > 4) world.schedule(duration / 10, [&] { cluster.add_worker(); });
  const Seconds noticed_after = fault == 1 || fault > 4 ? Seconds(0) : 0.8 * World::failure_timeout;
  if (random.below(4) == 0)
    world.schedule(noticed_after + Seconds(random.uniform(0, fault > 4 ? 0.06F : 0.3F)),
                   [&cluster, may_remove] { strike_a_leader(cluster, may_remove); });
}

TEST(TakeoverSimulation, LeadersMakeOneHistoryWhateverHappens) {
  std::uint64_t takeovers = 0;
  std::uint64_t resumes = 0;
  const std::uint64_t seeds = for_each_seed(700, [&](std::uint64_t seed) {
    const std::string& expected = calm_outcome_of(kind_for(seed));
    Succession cluster(seed, kind_for(seed), static_cast<std::uint32_t>(3 + (seed / 9 % 4)));
    Random& random = cluster.world.random();
    const bool may_remove = seed % 3 != 0;
    int faults_left = 6;
    const auto maybe_strike = [&](std::uint64_t odds, float within) {
      if (faults_left == 0 || random.below(odds) != 0) return;
      --faults_left;
      cluster.world.schedule(Seconds(random.uniform(0, within)), [&] { strike_a_leader(cluster, may_remove); });
    };
    cluster.on_step = [&](const StepEvent&) { maybe_strike(10, 0.02F); };
    cluster.on_save = [&] { maybe_strike(4, 0.002F); };
    cluster.run();
    takeovers += cluster.takeovers;
    if (cluster.result() == nullptr) {
      // No majority was left, or no copy of some state. Every node that lives must say so.
      std::string reasons;
      for (const NodeId node : cluster.nodes) {
        const std::optional<Result>& result = cluster.world.result_of(node);
        if (!result || result->ok()) continue;
        reasons += result->stop.detail + '\n';
        EXPECT_THAT(result->stop.detail,
                    testing::ContainsRegex(
                        "lost the coordinator|cannot join|left the run|dropped this|last copy|run ended before"));
      }
      // A node also goes for good when it is dropped because another cannot reach it.
      if (!may_remove) {
        EXPECT_THAT(reasons, HasSubstr("dropped this node"));
      }
      ++resumes;
      faults_left = 0;
      cluster.resume();
      cluster.run();
    }
    EXPECT_EQ(cluster.outcome(), expected);
  });
  if (HasFailure() || seeds < 100) return;
  RecordProperty("takeovers", std::to_string(takeovers));
  RecordProperty("resumes", std::to_string(resumes));
  EXPECT_GT(takeovers, seeds) << "the faults hardly hit a leader";
  EXPECT_LT(resumes, seeds / 2) << "most runs did not get through";
}

TEST(TakeoverSimulation, LeaderAfterLeaderIsKilledAndTheRunNeverStops) {
  for_each_seed(100, [](std::uint64_t seed) {
    const std::string& expected = calm_outcome_of(kind_for(seed));
    Succession cluster(seed, kind_for(seed), 3);
    World& world = cluster.world;
    int kills = 0;
    std::optional<Time> killed_at;
    std::optional<std::uint64_t> whole_since;
    bool is_doomed = false;
    cluster.on_step = [&](const StepEvent& event) {
      if (killed_at) {
        EXPECT_LT(world.now() - *std::exchange(killed_at, std::nullopt), Seconds(2));
      }
      if (is_doomed || kills == 5 || event.nodes < 3 || cluster.takeovers < kills) return;
      // A population hears of a whole round at once, and its newcomer votes from the next.
      if (event.step < whole_since.emplace(whole_since.value_or(event.step)) + 4) return;
      is_doomed = true;
      world.schedule(Seconds(world.random().uniform(0, 0.005F)), [&] {
        if (world.running().empty()) return;
        world.crash(world.leader());
        ++kills;
        killed_at = world.now();
        whole_since.reset();
        is_doomed = false;
        cluster.add_worker();
      });
    };
    cluster.run();
    EXPECT_EQ(cluster.takeovers, kills);
    EXPECT_GE(kills, 1);
    EXPECT_EQ(cluster.outcome(), expected);
  });
}

struct Parting {
  std::uint32_t nodes;
  /// The leader and the nodes after it.
  std::size_t leaders_part;
};

class PartitionSimulation : public testing::TestWithParam<Parting> {};
INSTANTIATE_TEST_SUITE_P(Parts, PartitionSimulation,
                         testing::Values(Parting{3, 1}, Parting{3, 2}, Parting{4, 2}, Parting{5, 2}, Parting{5, 3}));

TEST_P(PartitionSimulation, OnePartGoesOnAndTheOtherSaysWhyItDoesNot) {
  const Parting parting = GetParam();
  for_each_seed(20, [&](std::uint64_t seed) {
    const std::string& expected = calm_outcome_of(Kind::sync);
    Succession cluster(seed, Kind::sync, parting.nodes);
    World& world = cluster.world;
    bool has_split = false;
    cluster.on_step = [&](const StepEvent& event) {
      if (event.step != 10 || std::exchange(has_split, true)) return;
      world.schedule(Seconds(world.random().uniform(0, 0.01F)),
                     [&] { split(world, cluster.nodes, parting.leaders_part, Seconds(100)); });
    };
    cluster.run();
    EXPECT_EQ(cluster.outcome(), expected);
    const bool leader_goes_on = 2 * parting.leaders_part >= parting.nodes;
    EXPECT_EQ(cluster.takeovers, leader_goes_on ? 0 : 1);
    for (std::size_t i = 0; i < parting.nodes; ++i) {
      const Stop& stop = world.result_of(cluster.nodes[i]).value().stop;
      const bool goes_on = (i < parting.leaders_part) == leader_goes_on;
      EXPECT_THAT(stop.detail, HasSubstr(goes_on ? "8 epochs" : "nodes, and a successor needs a majority; resume"));
    }
  });
}

TEST(TakeoverSimulation, ALeaderThatWakesJoinsAsAWorker) {
  for_each_seed(30, [](std::uint64_t seed) {
    const std::string& expected = calm_outcome_of(Kind::sync);
    Succession cluster(seed, Kind::sync, 3);
    World& world = cluster.world;
    const NodeId first = world.leader();
    cluster.on_step = [&](const StepEvent& event) {
      if (event.step == 12 && cluster.takeovers == 0)
        world.schedule(Seconds(world.random().uniform(0, 0.01F)), [&] { world.freeze(first, Seconds(2)); });
      // The others must not have finished by then.
      if (event.step == 30) world.pause_for(Seconds(5));
    };
    cluster.run();
    EXPECT_EQ(cluster.outcome(), expected);
    EXPECT_FALSE(world.leads(first));
    EXPECT_TRUE(world.result_of(first).value().ok());
  });
}

TEST(TakeoverSimulation, AnOrderOfAnEarlierTermChangesNothing) {
  const std::string& expected = calm_outcome_of(Kind::sync);
  Succession cluster(1, Kind::sync, 3);
  World& world = cluster.world;
  const NodeId first = world.leader();
  cluster.on_step = [&](const StepEvent& event) {
    if (event.step == 20 && cluster.takeovers == 0) world.schedule(Seconds(0), [&] { world.crash(first); });
    // No validation is of this step, so these weights are never the best.
    if (event.step != 47) return;
    for (const NodeId node : world.running()) world.deliver(node, {Role::model}, {first, KeepBest{}, 0});
  };
  cluster.run();
  EXPECT_EQ(cluster.outcome(), expected);
}

TEST(TakeoverSimulation, ACoordinatorThatIsStartedAgainGivesWayToTheSuccessor) {
  const std::string& expected = calm_outcome_of(Kind::sync);
  Succession cluster(1, Kind::sync, 3);
  World& world = cluster.world;
  cluster.on_step = [&](const StepEvent& event) {
    if (event.step == 20 && cluster.takeovers == 0) world.schedule(Seconds(0), [&] { world.crash(world.leader()); });
    if (event.step != 30) return;
    world.pause_for(Seconds(8));
    world.schedule(Seconds(1), [&] { cluster.restart_coordinator(); });
  };
  cluster.run();
  EXPECT_EQ(cluster.outcome(), expected);
  EXPECT_FALSE(world.leads(cluster.nodes.back()));
  EXPECT_TRUE(world.result_of(cluster.nodes.back()).value().ok());
}

TEST(TakeoverSimulation, ANodeWithOtherLimitsOrListenersHasNoVote) {
  World world(1);
  Job job = job_of(Kind::sync);
  add_hooks(job).step = [&](const StepEvent& event, Control&) {
    if (event.step == 10) world.crash(world.leader());
  };
  world.add_node(job, {.nodes = 3, .takeover = true}, true);
  const NodeId alike = world.add_node(job, {.takeover = true}, false);
  job.epochs = 2;
  world.add_node(job, {.takeover = true}, false);
  ASSERT_TRUE(world.run());
  EXPECT_THAT(world.result_of(alike).value().stop.detail, HasSubstr("lost the coordinator"));
}

}  // namespace
}  // namespace troupe::test
