// PPO at its default settings, until it has solved a task. It prints JSON. The time leaves out validation.
// Usage: bench_ppo pendulum|cart_pole SEED TRAINERS

#include <iostream>
#include <troupe/troupe.hpp>

#include "../examples/cart_pole.hpp"
#include "../examples/pendulum.hpp"

namespace {

template <class World>
troupe::Job job_until(double target) {
  return {
      .model = troupe::ppo({.policies = {World::policy()}, .environment = [] { return std::make_unique<World>(); }}),
      .validation = troupe::episodes(50),
      .steps = 1000,
      .validate_every = 1,
      .listeners = {troupe::early_stopping({.metric = "return", .target = target})}};
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 4) throw troupe::InputError("usage: bench_ppo pendulum|cart_pole SEED TRAINERS");
  troupe::Job job = arguments[1] == std::string("pendulum") ? job_until<Pendulum>(-200) : job_until<CartPole>(475);
  job.seed = std::stoull(arguments[2]);
  troupe::Runtime runtime({.trainers = static_cast<std::uint32_t>(std::stoul(arguments[3]))});
  const troupe::Result result = runtime.start(job).wait();
  std::cout << R"({"moves": )" << result.samples << R"(, "return": )" << result.validation.value()["return"]
            << R"(, "seconds": )" << result.train_seconds << "}\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
