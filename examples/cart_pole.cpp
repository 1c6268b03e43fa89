// Balances a pole in the host's own simulator, in three ways that differ only in the job.

#include <array>
#include <cmath>
#include <iostream>
#include <troupe/troupe.hpp>

namespace {

/// The cart-pole of Barto, Sutton and Anderson. A step is 20 ms, and each that the pole stays up is worth 1.
void play(troupe::Episode& episode) {
  constexpr float gravity = 9.8F;
  constexpr float mass = 1.1F;
  constexpr float pole_mass = 0.1F;
  constexpr float half_length = 0.5F;
  constexpr float tick = 0.02F;
  constexpr float twelve_degrees = 0.2094F;

  troupe::Agent& agent = episode.add_agent("policy");
  std::array<float, 4> state{};
  for (float& value : state) value = episode.random().uniform(-0.05F, 0.05F);
  auto& [place, speed, angle, spin] = state;
  for (int step = 0; step < 500 && std::abs(place) < 2.4F && std::abs(angle) < twelve_degrees; ++step) {
    const float force = agent.act(state) == 1 ? 10 : -10;
    const float push = (force + (pole_mass * half_length * spin * spin * std::sin(angle))) / mass;
    const float turning = ((gravity * std::sin(angle)) - (push * std::cos(angle))) /
                          (half_length * ((4.0F / 3) - (pole_mass * std::cos(angle) * std::cos(angle) / mass)));
    place += tick * speed;
    speed += tick * (push - (pole_mass * half_length * turning * std::cos(angle) / mass));
    angle += tick * spin;
    spin += tick * turning;
    agent.reward(1);
  }
  episode.record("falls", std::abs(angle) < twelve_degrees ? 0 : 1);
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
  const auto solve = [&](const char* method, std::uint64_t episodes, troupe::Topology topology) {
    job.batch = episodes;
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
  return solved ? 0 : 1;
}
