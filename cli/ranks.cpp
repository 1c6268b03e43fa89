#include "ranks.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <set>
#include <system_error>

#include "commands.hpp"
#include "interrupts.hpp"

namespace troupe::cli {

LauncherSocket::LauncherSocket() {
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends_.data()) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot open a socket");
}

LauncherSocket::~LauncherSocket() {
  for (const int end : ends_) close(end);
}

void LauncherSocket::pass_to(ChildOptions& child) const {
  child.environment["TROUPE_LAUNCHER_FD"] = fmt::to_string(ends_[0]);
  child.inherited.push_back(ends_[0]);
}

void LauncherSocket::post(const std::string& news) const { send(ends_[1], news.data(), news.size(), MSG_DONTWAIT); }

std::optional<std::size_t> LauncherSocket::successor() const {
  std::optional<std::size_t> rank;
  std::array<char, 16> text{};
  for (ssize_t size = 0; (size = recv(ends_[1], text.data(), text.size(), MSG_DONTWAIT)) > 0;)
    std::from_chars(text.data(), text.data() + size, rank.emplace());
  return rank;
}

int wait_for_ranks(std::deque<Child>& ranks, const Waiting& waiting) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  std::set<std::size_t> ended;
  std::size_t leader = 0;
  bool interrupted_them = false;
  Clock::time_point deadline = Clock::time_point::max();
  const auto pass_time = [&] {
    const std::optional<std::size_t> successor = waiting.pass_time();
    if (!successor || *successor >= ranks.size()) return;
    leader = *successor;
    deadline = Clock::time_point::max();
  };
  while (ended.size() < ranks.size() && Clock::now() < deadline) {
    if (pending_interrupt().signal != 0 && !std::exchange(interrupted_them, true)) waiting.interrupt();
    pass_time();
    for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
      const std::optional<int> status = ranks[rank].status();
      if (!status || !ended.insert(rank).second || pending_interrupt().signal != 0) continue;
      const std::string news = fmt::format("rank {} {}", rank, ranks[rank].ending());
      if (*status != 0 && (rank == leader || status != ranks[leader].status())) say(news);
      waiting.report_end(rank, news);
    }
    // After a success the others may have work of their own to finish, but a frozen one must not hold us for ever.
    // After a failure they have time to choose a successor.
    if (const std::optional<int> status = ranks[leader].status())
      deadline = std::min(deadline, Clock::now() + (*status == 0 ? 600s : 3s));
  }
  // A successor may have come and gone since the last look.
  if (ended.size() == ranks.size()) pass_time();
  return ranks[leader].status().value();
}

}  // namespace troupe::cli
