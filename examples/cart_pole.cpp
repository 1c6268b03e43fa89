// Balances a pole in the host's own simulator, in three ways that differ only in the job, and then with PPO.

#include "cart_pole.hpp"

#include <iostream>
#include <troupe/troupe.hpp>

namespace {

void play(troupe::Episode& episode) {
  troupe::Agent& agent = episode.add_agent("policy");
  CartPole world;
  std::array<float, 4> seen{};
  world.reset({seen}, episode.random());
  troupe::Outcome outcome;
  while (!outcome.ended && !outcome.cut_off) {
    const std::array choice = {agent.act(seen)};
    outcome = world.step({choice}, {seen}, episode.random());
    agent.reward(outcome.reward);
  }
  episode.record("falls", outcome.ended ? 1 : 0);
}

}  // namespace

int main(int count, char** arguments) {
  troupe::Job job{.model = troupe::simulator(
                      {.policies = {{.inputs = 4, .layers = {troupe::linear(16), troupe::tanh(), troupe::linear(2)}}},
                       .play = play}),
                  .validation = troupe::episodes(100),
                  .test = troupe::episodes(100),  // other episodes than those that choose the model
                  .steps = 2000,
                  .seed = count > 1 ? std::strtoull(arguments[1], nullptr, 10) : 0,
                  .validate_every = 5,
                  .optimizer = troupe::Adam{.lr = 0.01},
                  .listeners = {troupe::early_stopping({.metric = "return", .target = 499})}};

  troupe::Runtime runtime;
  const auto solve = [&](const char* method, std::uint64_t batch, troupe::Topology topology) {
    job.batch = batch;
    job.topology = std::move(topology);
    const troupe::Result result = runtime.start(job).wait();
    const double steps_up = result.test ? (*result.test)["return"] : 0;
    std::cout << method << ": " << result.stop.detail << " after " << result.steps << " steps; test return " << steps_up
              << '\n';
    return steps_up >= 475;
  };
  bool solved = solve("policy gradient", 16, troupe::Sync{.portions = 2});
  solved &= solve("evolution strategies", 4,
                  troupe::Population{.strategy = troupe::Evolution{.deviation = 0.1}, .members = 32});
  solved &= solve("truncation", 4,
                  troupe::Population{.strategy = troupe::Truncation{.replaced = 8, .deviation = 0.05}, .members = 32});
  job.model = troupe::ppo({.policies = {CartPole::policy()}, .play = play});
  job.optimizer = troupe::Adam{};
  solved &= solve("ppo", 128, troupe::Sync{});
  return solved ? 0 : 1;
}
