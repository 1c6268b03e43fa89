// Learns to swing a pendulum up with PPO, at its default settings, and then uses the policy.
// Usage: pendulum [ONNX_FILE]

#include "pendulum.hpp"

#include <iostream>
#include <troupe/troupe.hpp>

int main(int count, char** arguments) {
  const troupe::Job job{.model = troupe::ppo({.policies = {Pendulum::policy()},
                                              .environment = [] { return std::make_unique<Pendulum>(); }}),
                        .validation = troupe::episodes(50),
                        .steps = 100,  // rollouts
                        .listeners = {troupe::early_stopping({.metric = "return", .target = -200})}};
  troupe::Runtime runtime;
  const troupe::Result result = runtime.start(job).wait();
  std::cout << result.stop.detail << " after " << result.samples << " moves\n";
  if (result.stop.reason != troupe::StopReason::early_stopping) return 1;

  troupe::Player player(Pendulum::policy());
  Pendulum pendulum;
  troupe::Random random;
  std::array<float, 3> seen{};
  pendulum.reset({seen}, random);
  while (!pendulum.step(player.choose(result.model, seen), {seen}, random).cut_off) {
  }
  std::cout << "the pendulum ends at a height of " << seen[0] << '\n';
  if (count > 1) troupe::export_onnx(result.model, arguments[1]);
  return seen[0] > 0.9F ? 0 : 1;
}
