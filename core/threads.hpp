#pragma once

#include <chrono>
#include <functional>
#include <thread>

#include "core/log.hpp"
#include "troupe/runtime.hpp"

namespace troupe {

using Clock = std::chrono::steady_clock;
using Time = Clock::time_point;

/// `wait` after `time`. A wait too long for the clock counts as ten years.
Time after(Time time, Seconds wait);

/// Starts the runtime's threads. They take no signals, flush denormals to zero, and run the host's hook first.
class ThreadStarter {
 public:
  explicit ThreadStarter(std::function<void(ThreadRole, std::uint32_t)> hook = {}, Log log = Log())
      : hook_(std::move(hook)), log_(std::move(log)) {}

  [[nodiscard]] std::jthread start(ThreadRole role, std::uint32_t index, std::function<void()> body) const;

 private:
  std::function<void(ThreadRole, std::uint32_t)> hook_;
  Log log_;
};

/// The cores that this process may run on.
std::uint32_t available_cores();

/// Calls `body(index)` for each index, for work outside a run, such as reading a file. If the `work`, in bytes or
/// cells, is enough to pay for them, threads on the other cores help until it returns. It throws what the lowest index
/// threw.
void for_each_on_all_cores(std::size_t count, std::size_t work, const std::function<void(std::size_t)>& body);

/// The message of the exception that is being handled.
std::string current_exception_message();

}  // namespace troupe
