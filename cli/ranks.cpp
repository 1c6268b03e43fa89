#include "ranks.hpp"

#include <fmt/format.h>

#include <set>

#include "commands.hpp"
#include "interrupts.hpp"

namespace troupe::cli {

int wait_for_ranks(std::deque<Child>& ranks, const std::function<void()>& pass_time,
                   const std::function<void()>& interrupt) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  std::set<std::size_t> ended;
  bool interrupted_them = false;
  Clock::time_point deadline = Clock::time_point::max();
  while (ended.size() < ranks.size() && Clock::now() < deadline) {
    if (pending_interrupt().signal != 0 && !std::exchange(interrupted_them, true)) interrupt();
    pass_time();
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      const std::optional<int> status = ranks[rank].status();
      if (!status || !ended.insert(rank).second) continue;
      if (*status != 0 && (rank == 0 || status != ranks[0].status()) && !interrupted_them)
        say(fmt::format("rank {} ended with status {}", rank, *status));
      // After a success the others may have work of their own to finish, but a frozen one must not hold us for ever.
      if (rank == 0) deadline = Clock::now() + (*status == 0 ? 600s : 3s);
    }
  }
  return ranks[0].status().value();
}

}  // namespace troupe::cli
