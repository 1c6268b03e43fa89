#include "interrupts.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>

#include "commands.hpp"

namespace troupe::cli {
namespace {

std::atomic<bool> is_catching = false;
std::atomic<int> first_signal = 0;
std::atomic<bool> from_terminal = false;
std::atomic<double> first_time = 0;

void note(int signal, siginfo_t* info, void* /*context*/) {
  if (!is_catching) _exit(interrupted);
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const double now = static_cast<double>(time.tv_sec) + (static_cast<double>(time.tv_nsec) * 1e-9);
  // Tools such as timeout(1) send one signal twice, which is not impatience. Nor is a terminal that closes.
  if (first_signal != 0 && signal != SIGHUP && now - first_time >= 1) _exit(interrupted);
  if (first_signal != 0) return;
  first_time = now;
  from_terminal = signal == SIGINT && info->si_code == SI_KERNEL;
  first_signal = signal == SIGHUP ? SIGTERM : signal;
}

void handle_signals() {
  // A file that is opened later would take a closed stream's number, and get the log.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDWR);
  }
  // Ctrl-C also ends the `tee` that reads the output. Children inherit this, and so they too can still save.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  struct sigaction action{};
  action.sa_sigaction = note;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

}  // namespace

void exit_on_interrupts() { handle_signals(); }

void catch_interrupts() {
  is_catching = true;
  handle_signals();
}

Interrupt pending_interrupt() { return {first_signal, from_terminal}; }

}  // namespace troupe::cli
