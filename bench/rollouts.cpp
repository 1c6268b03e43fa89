// Twenty steps of PPO on the pendulum, for their time and memory. Usage: bench_rollouts MOVES_IN_A_STEP

#include <iostream>
#include <troupe/troupe.hpp>

#include "../examples/pendulum.hpp"

int main(int count, char** arguments) try {
  if (count != 2) throw troupe::InputError("usage: bench_rollouts MOVES_IN_A_STEP");
  const troupe::PpoOptions options{.policies = {Pendulum::policy()},
                                   .environment = [] { return std::make_unique<Pendulum>(); },
                                   .rollout = std::stoull(arguments[1])};
  troupe::Runtime runtime;
  const troupe::Result result = runtime.start({.model = troupe::ppo(options), .steps = 20}).wait();
  if (!result.ok()) throw troupe::Error(result.stop.detail);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
