#include "ranks.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <set>
#include <system_error>

#include "commands.hpp"
#include "interrupts.hpp"

namespace troupe::cli {

NewsSocket::NewsSocket() {
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends_.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot open a socket");
}

NewsSocket::~NewsSocket() {
  for (const int end : ends_) close(end);
}

void NewsSocket::pass_to(ChildOptions& child) const {
  child.environment["TROUPE_LAUNCHER_FD"] = fmt::to_string(ends_[0]);
  child.inherited.push_back(ends_[0]);
}

void NewsSocket::post(const std::string& news) const { send(ends_[1], news.data(), news.size(), MSG_DONTWAIT); }

int wait_for_ranks(std::deque<Child>& ranks, const Waiting& waiting) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  std::set<std::size_t> ended;
  bool interrupted_them = false;
  Clock::time_point deadline = Clock::time_point::max();
  while (ended.size() < ranks.size() && Clock::now() < deadline) {
    if (pending_interrupt().signal != 0 && !std::exchange(interrupted_them, true)) waiting.interrupt();
    waiting.pass_time();
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      const std::optional<int> status = ranks[rank].status();
      if (!status || !ended.insert(rank).second) continue;
      if (pending_interrupt().signal == 0) {
        const std::string news = fmt::format("rank {} {}", rank, ranks[rank].ending());
        if (*status != 0 && (rank == 0 || status != ranks[0].status())) say(news);
        waiting.report_end(rank, news);
      }
      // After a success the others may have work of their own to finish, but a frozen one must not hold us for ever.
      if (rank == 0) deadline = Clock::now() + (*status == 0 ? 600s : 3s);
    }
  }
  return ranks[0].status().value();
}

}  // namespace troupe::cli
