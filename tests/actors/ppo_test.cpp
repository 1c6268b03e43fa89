#include <atomic>
#include <cmath>

#include "tests/support/checks.hpp"
#include "tests/support/jobs.hpp"
#include "tests/support/mazes.hpp"

namespace troupe::test {
namespace {

Job maze_job(const PpoOptions& options = in_mazes(5)) {
  return {.model = ppo(options),
          .validation = episodes(10),
          .steps = 12,
          .batch = 8,
          .validate_every = 4,
          .topology = Sync{4}};
}

template <class World>
Job job_in(Policy policy, std::uint64_t steps) {
  return {
      .model = ppo(
          {.policies = {std::move(policy)}, .environment = [] { return std::make_unique<World>(); }, .rollout = 256}),
      .validation = episodes(64),
      .steps = steps,
      .validate_every = steps};
}

std::vector<float> bits_after(const Job& job, const Nodes& nodes = {1}) {
  const Result result = run(job, nodes);
  EXPECT_TRUE(result.ok()) << result.stop.detail;
  return to_vector(result.model.values());
}

TEST(Ppo, EndsInTheSameBitsOnAnyPlacementAndThroughAResume) {
  Job job = maze_job();
  std::optional<Checkpoint> halfway;
  capture_checkpoint(job, 5, halfway);
  const std::vector<float> expected = bits_after(job);
  for (const Nodes& nodes : {Nodes{3}, Nodes{1, 1}, Nodes{0, 2, 1}}) EXPECT_EQ(bits_after(maze_job(), nodes), expected);
  const Scratch folder;
  halfway.value().save(folder / "halfway.ckpt");
  job.resume = Checkpoint::load(folder / "halfway.ckpt");
  EXPECT_EQ(bits_after(job, {1, 1}), expected);
}

/// Shows a sign, then nothing for ten moves, and then pays for naming it.
struct Recall final : Environment {
  void reset(Observation first, Random& random) override {
    moves = 0;
    first.values[0] = (sign = random.below(2)) == 1 ? 1 : -1;
  }
  Outcome step(Action action, Observation next, Random& /*random*/) override {
    next.values[0] = 0;
    next.values[1] = ++moves == 10 ? 1 : 0;
    return moves <= 10 ? Outcome() : Outcome{action.choices[0] == sign ? 1.0 : -1.0, true};
  }

  int moves = 0;
  std::size_t sign = 0;
};

TEST(Ppo, OnlyAPolicyWithMemoryRecallsASign) {
  const auto return_with = [](std::size_t memory) {
    return run(job_in<Recall>({.inputs = 2, .actions = discrete(2), .memory = memory}, 20))
        .validation.value()["return"];
  };
  EXPECT_EQ(return_with(16), 1);
  EXPECT_LT(return_with(0), 0.4);
}

/// Each move is worth 1, and the fifth is the last.
template <bool ends>
struct Steady final : Environment {
  void reset(Observation /*first*/, Random& /*random*/) override { moves = 0; }
  Outcome step(Action /*action*/, Observation /*next*/, Random& /*random*/) override {
    return {.reward = 1, .ended = ++moves == 5 && ends, .cut_off = moves == 5};
  }

  int moves = 0;
};

TEST(Ppo, AnEpisodeThatIsCutOffIsWorthWhatWouldHaveFollowed) {
  const auto value_in = [](Job job) {
    job.optimizer = Adam{.lr = 0.05};
    job.changes = {{0, {{"model.discount", 0.8}, {"model.lambda", 1}}}};
    const Weights weights = run(job).model;
    return weights["policy.returns.mean"][0] +
           (weights["policy.returns.deviation"][0] * weights["policy.critic.0.bias"][0]);
  };
  const Policy policy{.inputs = 1, .layers = {linear(2)}};
  EXPECT_NEAR(value_in(job_in<Steady<false>>(policy, 150)), 1 / (1 - 0.8), 0.05);
  // The mean over the five moves of the sum of 0.8^k.
  EXPECT_NEAR(value_in(job_in<Steady<true>>(policy, 150)), (1 + 1.8 + 2.44 + 2.952 + 3.3616) / 5, 0.1);
}

/// Pays for being near 3, times a scale and plus an offset.
struct Line final : Environment {
  Line(double of_scale, double of_offset) : scale(of_scale), offset(of_offset) {}
  void reset(Observation first, Random& random) override {
    first.values[0] = static_cast<float>(scale * (place = random.uniform(-5, 5)));
    moves = 0;
  }
  Outcome step(Action action, Observation next, Random& /*random*/) override {
    next.values[0] = static_cast<float>(scale * (place += action.numbers[0]));
    return {.reward = scale * (offset - std::abs(place - 3)), .cut_off = ++moves == 20};
  }

  double scale;
  double offset;
  double place = 0;
  int moves = 0;
};

TEST(Ppo, TheUnitsOfRewardsAndObservationsDoNotMatter) {
  for (const auto& [scale, offset] : {std::pair{1.0, 0.0}, {1e-8, 0.0}, {1e8, 0.0}, {1.0, -100.0}}) {
    const auto make = [scale, offset] { return std::make_unique<Line>(scale, offset); };
    const Job job{.model = ppo({.policies = {{.inputs = 1, .actions = continuous(1, -1, 1)}}, .environment = make}),
                  .validation = episodes(50),
                  .steps = 20};
    EXPECT_GT((run(job).validation.value()["return"] / scale) - (20 * offset), -10) << scale << ' ' << offset;
  }
}

/// Moore's mountain car, as in Gymnasium. Moves at random never reach the top in time, so all earn the same.
struct MountainCar final : Environment {
  void reset(Observation first, Random& random) override {
    first.values[0] = place = random.uniform(-0.6F, -0.4F);
    speed = 0;
    moves = 0;
  }
  Outcome step(Action action, Observation next, Random& /*random*/) override {
    const float push = static_cast<float>(action.choices[0]) - 1;
    speed = std::clamp(speed + (0.001F * push) - (0.0025F * std::cos(3 * place)), -0.07F, 0.07F);
    next.values[0] = place = std::max(place + speed, -1.2F);
    next.values[1] = speed = place == -1.2F ? 0 : speed;
    return {.reward = -1, .ended = place >= 0.5F, .cut_off = ++moves == 200};
  }

  float place = 0;
  float speed = 0;
  int moves = 0;
};

TEST(Ppo, APolicyWithoutFeedbackSeeksItOut) {
  const auto make = [] { return std::make_unique<MountainCar>(); };
  const Job job{.model = ppo({.policies = {{.inputs = 2, .actions = discrete(3)}}, .environment = make}),
                .validation = episodes(20),
                .steps = 60,
                .listeners = {early_stopping({.metric = "return", .target = -150})}};
  EXPECT_EQ(run(job).stop.reason, StopReason::early_stopping);
}

TEST(Ppo, AGameThatWouldNeverEndIsCutOff) {
  const auto for_ever = [](Episode& episode) {
    for (Agent& agent = episode.add_agent("policy"); agent.act(std::array{1.0F}) < 2;) agent.reward(1);
  };
  const Job job{
      .model =
          ppo({.policies = {{.inputs = 1, .actions = discrete(2)}}, .play = for_ever, .rollout = 64, .max_moves = 30}),
      .validation = episodes(2),
      .steps = 2};
  EXPECT_EQ(run(job).validation.value()["return"], 30);
}

TEST(Ppo, NothingIsDecidedBeforeAnEpisodeHasEnded) {
  const auto make = [] { return std::make_unique<Line>(1, 0); };
  Job job{.model = ppo({.policies = {{.inputs = 1, .actions = continuous(1, -1, 1)}},
                        .environment = make,
                        .rollout = 8,
                        .environments = 2}),
          .steps = 6,
          .validate_every = 1,
          .listeners = {early_stopping({.metric = "train_return", .patience = 3})}};
  EXPECT_EQ(run(job).steps, 6);
  job.topology = Population{.strategy = Halving{}, .members = 3, .interval = 2};
  EXPECT_EQ(run(job).leaderboard.back().evaluation.step, 6);
}

TEST(Ppo, AStepWithoutAFinishedEpisodeReportsTheLastReturns) {
  Job job = job_in<Steady<true>>({.inputs = 1, .actions = discrete(2)}, 4);
  job.model = ppo({.policies = {{.inputs = 1, .actions = discrete(2)}},
                   .environment = [] { return std::make_unique<Steady<true>>(); },
                   .rollout = 4,
                   .environments = 2});
  std::vector<double> returns;
  add_hooks(job).step = [&](const StepEvent& event, auto&) {
    returns.push_back(event.records.contains("return") ? event.records.at("return").mean() : -1);
  };
  EXPECT_EQ(run(job).samples, 16);
  EXPECT_THAT(returns, ElementsAre(-1, -1, 5, 5));
}

/// Guests come and go while a guide stays. A guide is paid for its number, and a guest for the choice that it is shown.
void tour(Episode& episode) {
  Agent& guide = episode.add_agent("guide");
  for (int stop = 0; stop < 3; ++stop) {
    guide.reward(-std::abs(guide.choose(std::array{1.0F}).numbers[0] - 7));
    if (episode.random().below(2) == 0) continue;
    Agent& guest = episode.add_agent("guest");
    const std::size_t wanted = episode.random().below(3);
    guest.reward(guest.act(std::array{wanted == 0 ? 1.0F : 0, wanted == 1 ? 1.0F : 0}) == wanted ? 1 : 0);
  }
  guide.cut_off(std::array{1.0F});
}

TEST(Ppo, AgentsOfSeveralPoliciesComeAndGo) {
  const std::vector<Policy> policies = {{.name = "guide", .inputs = 1, .actions = continuous(1, 0, 10)},
                                        {.name = "guest", .inputs = 2, .actions = discrete(3)},
                                        {.name = "absent", .inputs = 2, .actions = discrete(3)}};
  Job job{.model = ppo({.policies = policies, .play = tour, .rollout = 256, .discount = 0.5}),
          .validation = episodes(20),
          .steps = 25,
          .validate_every = 25,
          .optimizer = Adam{.lr = 0.005}};
  const Result result = run(job, {2, 1});
  EXPECT_GT(result.validation.value()["guide.return"], -1);
  EXPECT_EQ(result.validation.value()["guest.return"], 1);
  EXPECT_EQ(bits_after(job), to_vector(result.model.values()));
  job.steps = 0;
  const Weights first = run(job).model;
  EXPECT_EQ(to_vector(result.model["absent.0.weight"]), to_vector(first["absent.0.weight"]));

  const Scratch folder;
  save_weights(result.model, folder / "model.safetensors");
  const Weights saved = load_weights(folder / "model.safetensors");
  EXPECT_NEAR(Player(saved_policy(saved, "guide")).choose(saved, std::array{1.0F}).numbers[0], 7, 0.34);
  EXPECT_THAT(refusal([&] { saved_policy(saved); }), HasSubstr(R"("guide", "guest", "absent"; name one)"));
}

/// Each names a number, and the higher wins. One number is forbidden.
void bid(Episode& episode) {
  std::array<bool, 6> allowed = {true, true, true, true, true, true};
  allowed.at(episode.random().below(6)) = false;
  const std::array<Agent*, 2> sides = {&episode.add_agent("policy"), &episode.add_opponent("policy")};
  for (Agent* side : sides) {
    const std::size_t number = side->choose(std::array{1.0F}, allowed).choices[0];
    if (!allowed.at(number)) throw Error("a masked move");
    side->reward(static_cast<double>(number));
  }
}

TEST(Ppo, SelfPlayMeetsEverBetterSnapshotsAndIsRated) {
  Job job{.model = ppo(
              {.policies = {{.inputs = 1, .actions = discrete(6)}}, .play = bid, .rollout = 128, .self_play = {2, 3}}),
          .validation = episodes(400),
          .steps = 30,
          .validate_every = 10};
  std::optional<Checkpoint> halfway;
  capture_checkpoint(job, 13, halfway);
  const Result result = run(job, {1, 2});
  ASSERT_TRUE(result.ok()) << result.stop.detail;
  // The best number beats a random one four times in five, and only draws with the later snapshots.
  EXPECT_NEAR(result.validation.value()["wins"], 0.8, 0.06);
  EXPECT_LT(result.evaluations.back()["train_wins"], 0.4);
  EXPECT_GT(result.evaluations.back()["train_rating"], 200);
  job.resume = halfway;
  EXPECT_EQ(bits_after(job), to_vector(result.model.values()));
}

/// Its 150th move on this trainer, replays included, is broken.
struct BrokenMaze final : Maze {
  explicit BrokenMaze(std::atomic<int>& all_moves) : moves(all_moves) {}
  Outcome step(Action action, Observation next, Random& random) override {
    Outcome outcome = Maze::step(action, next, random);
    if (++moves == 150) outcome.reward = NAN;
    return outcome;
  }

  std::atomic<int>& moves;
};

TEST(Ppo, NanStopEndsTheRunOrSkipsTheStep) {
  std::atomic<int> moves = 0;
  PpoOptions options = in_mazes(5);
  options.environment = [&] { return std::make_unique<BrokenMaze>(moves); };
  Job job = maze_job(options);
  job.validation = nullptr;
  const Result stopped = run(job, {1});
  EXPECT_EQ(stopped.stop.detail, "trainer 0 gave a non-finite loss in step 5");
  job.steps = 4;
  moves = 0;
  EXPECT_EQ(to_vector(stopped.model.values()), bits_after(job));
  job.steps = 12;
  job.listeners = {nan_stop({.skip = 1})};
  moves = 0;
  const Result skipped = run(job, {1});
  EXPECT_TRUE(skipped.ok()) << skipped.stop.detail;
  EXPECT_EQ(skipped.skipped_steps, 1);

  job = maze_job();
  job.optimizer = Sgd{.lr = 1e39};
  EXPECT_EQ(run(job, {1, 1}).stop.detail, "optimizer gave a non-finite update in step 1");
}

TEST(Ppo, PbtSearchesItsSettingsAndTheWinnerIsReplayed) {
  Job job = maze_job();
  job.topology = Population{
      .members = 4,
      .interval = 3,
      .metric = "return",
      .search = {{"model.clip", {0.05, 0.4}}, {"model.passes", {.values = {1, 3}}}, {"model.discount", {0.5, 1}}}};
  const Result result = run(job, {1, 2});
  ASSERT_TRUE(result.ok()) << result.stop.detail;
  EXPECT_EQ(bits_after(job), to_vector(result.model.values()));
  Job again = replay(job, result);
  EXPECT_EQ(bits_after(again), to_vector(result.model.values()));
  again.changes[0]["model.clip"] = 0.001;
  EXPECT_NE(bits_after(again), to_vector(result.model.values()));
}

/// Pays for naming the half of a picture that has a bright pixel.
struct Picture final : Environment {
  void reset(Observation first, Random& random) override { first.values[bright = random.below(16)] = 255; }
  Outcome step(Action action, Observation /*next*/, Random& /*random*/) override {
    return {action.choices[0] == bright / 8 ? 1.0 : 0, true};
  }

  std::size_t bright = 0;
};

TEST(Ppo, APolicyMayHaveConvolutionsBeforeItsMemory) {
  const Policy policy{
      .inputs = 16, .layers = {conv2d({4, 3, 1, 1}), relu(), flatten(), linear(2)}, .memory = 4, .shape = {1, 4, 4}};
  const Result result = run(job_in<Picture>(policy, 10));
  EXPECT_EQ(result.validation.value()["return"], 1);
  const Scratch folder;
  export_onnx(result.model, folder / "policy.onnx");
  EXPECT_GT(std::filesystem::file_size(folder / "policy.onnx"), 1000);
}

TEST(Ppo, WhatItCannotDoIsRefusedByName) {
  const auto refused = [](const std::function<void(PpoOptions&, Job&)>& change) {
    PpoOptions options = in_mazes(0);
    Job job = maze_job();
    change(options, job);
    job.model = ppo(options);
    return refusal([&] { describe(job); });
  };
  EXPECT_THAT(refused([](auto&, Job& job) { job.topology = ParameterServer{}; }), HasSubstr("Sync or Population"));
  EXPECT_THAT(refused([](auto&, Job& job) { job.topology = Sync{5}; }), HasSubstr("rollout allow 4"));
  EXPECT_THAT(refused([](auto& options, auto&) { options.environment = nullptr; }), HasSubstr("no environment"));
  EXPECT_THAT(refused([](auto& options, auto&) { options.rollout = 30; }), HasSubstr("cannot share equally"));
  EXPECT_THAT(refused([](auto& options, auto&) { options.discount = 1.5; }),
              HasSubstr("model.discount must be at most 1"));
  EXPECT_THAT(refused([](auto& options, auto&) { options.policies[0].actions.high = {-2}; }),
              HasSubstr("finite and rising"));
  EXPECT_THAT(refused([](auto& options, auto&) { options.policies[0].actions.choices = {3}; }),
              HasSubstr("needs 4 outputs for its actions, but has 6"));
  EXPECT_THAT(refused([](auto& options, auto&) { options.policies[0].layers.push_back(tanh()); }),
              HasSubstr("end in a linear layer"));
  EXPECT_THAT(refused([](auto& options, Job& job) {
                job.train = stream(LiveAgent::schema(options.policies), {.capacity = 40});
              }),
              HasSubstr("capacity must be at least"));
  EXPECT_THAT(refusal([] { simulator({.policies = {Maze::policy(0)}, .play = tour})(); }),
              HasSubstr("needs the model ppo"));

  const auto no_way = [](Episode& episode) {
    episode.add_agent("policy").choose(std::array{1.0F}, std::array{false, false});
  };
  EXPECT_THAT(run({.model = ppo({.policies = {{.inputs = 1, .actions = discrete(2)}}, .play = no_way}), .steps = 1})
                  .stop.detail,
              HasSubstr("a mask allows no option"));
}

}  // namespace
}  // namespace troupe::test
