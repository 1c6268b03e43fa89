// Trains a population of small members, and compares the process's peak memory with their states.
// Usage: bench_many_members [MEMBERS]

#include <sys/resource.h>

#include <iostream>
#include <troupe/troupe.hpp>

int main(int count, char** arguments) {
  const auto members = static_cast<std::uint32_t>(count > 1 ? std::strtoul(arguments[1], nullptr, 10) : 1000);
  troupe::Random random(1);
  std::vector<float> values(4096UL * 64);
  for (float& value : values) value = random.normal();
  const troupe::Data data = troupe::arrays({values, {64}}, {values, {64}});
  troupe::Runtime runtime;
  const troupe::Result result =
      runtime
          .start({.model =
                      troupe::sequential({64}, {troupe::linear(64), troupe::tanh(), troupe::linear(64)}, troupe::mse()),
                  .train = data,
                  .steps = 100,
                  .batch = 32,
                  .topology =
                      troupe::Population{
                          .members = members, .interval = 10, .search = {{"optimizer.lr", {1e-4, 1e-1, true}}}}})
          .wait();
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  // The weights, and Adam's two moments.
  const std::size_t state = 3 * result.model.values().size_bytes() * members;
  std::cout << members << " members: " << result.stop.detail << " in " << result.train_seconds << " s, states "
            << (state >> 20U) << " MiB, peak " << usage.ru_maxrss / 1024 << " MiB\n";
  return result.ok() ? 0 : 1;
}
