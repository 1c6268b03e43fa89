#include "core/threads.hpp"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <cmath>
#include <csignal>
#include <vector>

#include "core/control_groups.hpp"

#ifdef __x86_64__
#include <pmmintrin.h>
#else
#include <fpu_control.h>
#endif

namespace troupe {
namespace {

/// A new thread inherits the signal mask, so signals are blocked around its creation.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    // Faults and profilers still have to reach the host's handlers.
    for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGPROF}) sigdelset(&blocked, signal);
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

// The host's rounding mode and traps would be inherited too. Denormals in Adam's moments are slow.
void set_floating_point_mode() {
  std::fesetenv(FE_DFL_ENV);
#ifdef __x86_64__
  _MM_SET_FLUSH_ZERO_MODE(_MM_FLUSH_ZERO_ON);
  _MM_SET_DENORMALS_ZERO_MODE(_MM_DENORMALS_ZERO_ON);
#else
  constexpr fpu_control_t flush_to_zero = 1U << 24U;
  _FPU_SETCW(_FPU_DEFAULT | flush_to_zero);
#endif
}

}  // namespace

Time after(Time time, Seconds wait) {
  return time + std::chrono::ceil<Clock::duration>(std::min<Seconds>(wait, std::chrono::years(10)));
}

std::jthread ThreadStarter::start(ThreadRole role, std::uint32_t index, std::function<void()> body) const {
  const SignalsBlocked blocked;
  return std::jthread([starter = *this, role, index, body = std::move(body)] {
    constexpr std::array names = {"troupe-trainer", "troupe-feeder",  "troupe-listener", "troupe-storage",
                                  "troupe-actors",  "troupe-network", "troupe-shard"};
    static_assert(names.size() == static_cast<std::size_t>(ThreadRole::shard) + 1);
    pthread_setname_np(pthread_self(), names.at(static_cast<std::size_t>(role)));
    try {
      if (starter.hook_) starter.hook_(role, index);
    } catch (...) {
      starter.log_.warn("on_thread_start threw: {}", current_exception_message());
    }
    set_floating_point_mode();
    body();
  });
}

std::uint32_t available_cores() {
  cpu_set_t allowed;
  const double cores = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  // Rounded up, so that all of a quota can be used.
  return static_cast<std::uint32_t>(std::ceil(std::min(cores, cpu_quota().value_or(cores))));
}

void for_each_on_all_cores(std::size_t count, std::size_t work, const std::function<void(std::size_t)>& body) {
  constexpr std::size_t work_for_a_thread = 1U << 18U;
  const std::size_t worthwhile = std::min(count, work / work_for_a_thread);
  const std::size_t threads = worthwhile > 1 ? std::min<std::size_t>(worthwhile, available_cores()) : 1;
  std::atomic<std::size_t> next = 0;
  std::vector<std::exception_ptr> failures(count);
  const auto take_turns = [&] {
    for (std::size_t index = next++; index < count; index = next++) {
      try {
        body(index);
      } catch (...) {
        // All lower indices have been taken already.
        failures[index] = std::current_exception();
        next = count;
      }
    }
  };
  std::vector<std::jthread> helpers;
  while (helpers.size() + 1 < threads) {
    const SignalsBlocked blocked;
    helpers.emplace_back(take_turns);
  }
  take_turns();
  helpers.clear();
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
}

std::string current_exception_message() {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "an exception that is not a std::exception";
  }
}

}  // namespace troupe
