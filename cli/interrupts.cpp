#include "interrupts.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>

#include "commands.hpp"

namespace troupe::cli {
namespace {

std::atomic<int> first_signal = 0;
std::atomic<bool> from_terminal = false;
std::atomic<double> first_time = 0;

void note(int signal, siginfo_t* info, void* /*context*/) {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const double now = static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) * 1e-9);
  // Tools such as timeout(1) send one signal twice, which is not impatience.
  if (first_signal != 0 && now - first_time >= 1) _exit(interrupted);
  if (first_signal != 0) return;
  first_time = now;
  from_terminal = info->si_code == SI_KERNEL;
  first_signal = signal;
}

}  // namespace

void catch_interrupts() {
  struct sigaction action{};
  action.sa_sigaction = note;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

Interrupt pending_interrupt() { return {first_signal, from_terminal}; }

}  // namespace troupe::cli
