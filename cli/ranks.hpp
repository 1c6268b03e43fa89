#pragma once

#include <deque>
#include <functional>

#include "child.hpp"

namespace troupe::cli {

/// Tells the runtimes in child processes that a rank has ended, so that they do not wait for it. They only peek at the
/// first message, so any number of them can share one socket. The other way, a rank says that it has taken over.
class LauncherSocket {
 public:
  LauncherSocket();
  LauncherSocket(const LauncherSocket&) = delete;
  LauncherSocket& operator=(const LauncherSocket&) = delete;
  ~LauncherSocket();

  void pass_to(ChildOptions& child) const;
  void post(const std::string& news) const;
  /// The latest rank that has said so since the last call.
  [[nodiscard]] std::optional<std::size_t> successor() const;

 private:
  std::array<int, 2> ends_{};
};

/// What a launcher does while it waits.
struct Waiting {
  /// Returns any rank that has taken over meanwhile.
  std::function<std::optional<std::size_t>()> pass_time;
  /// Called once, if this process is interrupted.
  std::function<void()> interrupt;
  /// Rank 0 is to hear of the others' ends, and they of its.
  std::function<void(std::size_t ended, const std::string& news)> report_end;
};

/// Waits for the processes of a cluster, and returns the last coordinator's status: the run outlives its other nodes.
int wait_for_ranks(std::deque<Child>& ranks, const Waiting& waiting);

}  // namespace troupe::cli
