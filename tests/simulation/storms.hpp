#pragma once

#include <sstream>

#include "api/environment.hpp"
#include "tests/simulation/world.hpp"
#include "tests/support/checks.hpp"

namespace troupe::test {

/// Tries the seeds up to `usual`, or those in TROUPE_SEEDS=FIRST-LAST, until one fails. Returns how many it tried.
inline std::uint64_t for_each_seed(std::uint64_t usual, const std::function<void(std::uint64_t)>& try_seed) {
  std::uint64_t first = 0;
  std::uint64_t last = 0;
  char dash = 0;
  std::istringstream(process_environment("TROUPE_SEEDS").value_or("1-" + std::to_string(usual))) >> first >> dash >>
      last;
  std::uint64_t seed = first;
  for (; seed <= std::max(first, last) && !testing::Test::HasFailure(); ++seed) {
    SCOPED_TRACE("TROUPE_SEEDS=" + std::to_string(seed));
    try_seed(seed);
  }
  return seed - first;
}

/// One random fault on any node. `replace` starts another node, and `restart` another coordinator.
inline void strike(World& world, const std::function<void()>& replace, const std::function<void()>& restart) {
  Random& random = world.random();
  const std::vector<NodeId> running = world.running();
  if (running.empty() || running[0] != world.leader()) return;
  const NodeId victim = running[random.below(running.size())];
  const Seconds duration(random.uniform(0.05F, 3));
  switch (random.below(6)) {
    case 0: world.freeze(victim, duration); break;
    case 1: world.partition(victim, running[random.below(running.size())], duration); break;
    case 2:
      for (const NodeId other : running) world.partition(victim, other, duration);
      break;
    case 3:
      if (victim != world.leader()) world.ask_to_leave(victim);
      break;
    default:
      world.crash(victim);
      if (victim == world.leader()) world.schedule(duration, restart);
  }
  world.schedule(duration / 10, replace);
}

}  // namespace troupe::test
