// Teaches a walker in MuJoCo to walk, with PPO at its default settings. It prints JSON.
// Usage: walker examples/walker.xml [STEPS [SEED]]

#include "walker.hpp"

#include <iostream>
#include <troupe/troupe.hpp>

int main(int count, char** arguments) try {
  if (count < 2) throw troupe::InputError("usage: walker XML_FILE [STEPS [SEED]]");
  const auto make_walker = [body = Walker::load(arguments[1])] { return std::make_unique<Walker>(body); };
  const std::uint64_t steps = count > 2 ? std::stoull(arguments[2]) : 500;
  const troupe::Job job{.model = troupe::ppo({.policies = {Walker::policy()}, .environment = make_walker}),
                        .validation = troupe::episodes(50),
                        .steps = steps,
                        .seed = count > 3 ? std::stoull(arguments[3]) : 0,
                        .validate_every = steps,
                        .listeners = {troupe::progress_bar()}};
  troupe::Runtime runtime;
  const troupe::Result result = runtime.start(job).wait();
  if (!result.ok()) throw troupe::Error(result.stop.detail);
  std::cout << R"({"moves": )" << result.samples << R"(, "return": )" << result.validation.value()["return"]
            << R"(, "seconds": )" << result.train_seconds << "}\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
