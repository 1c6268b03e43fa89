#include "child.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <thread>

#include "troupe/error.hpp"

namespace troupe::cli {
namespace {

std::vector<char*> pointers_to(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::map<std::string, std::string>& added) {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) {
    const std::string text = *variable;
    if (!added.contains(text.substr(0, text.find('=')))) variables.push_back(text);
  }
  for (const auto& [name, value] : added) variables.push_back(fmt::format("{}={}", name, value));
  return variables;
}

}  // namespace

std::string own_path() { return std::filesystem::read_symlink("/proc/self/exe"); }

Child::Child(const ChildOptions& options) : own_group_(options.own_group) {
  std::vector<std::string> command = options.command;
  std::vector<std::string> environment = environment_with(options.environment);
  const std::vector<char*> arguments = pointers_to(command);
  const std::vector<char*> variables = pointers_to(environment);
  // The pipe closes on a successful exec, and otherwise carries the cause.
  std::array<int, 2> failure{};
  if (pipe2(failure.data(), O_CLOEXEC) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot start a process");
  const pid_t parent = getpid();
  pid_ = fork();
  int cause = errno;
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (options.own_group) setpgid(0, 0);
    if (!options.own_group) static_cast<void>(std::signal(SIGHUP, SIG_IGN));
    for (std::size_t stream = 0; stream < options.streams.size(); ++stream) {
      if (options.streams[stream] >= 0) dup2(options.streams[stream], static_cast<int>(stream));
    }
    for (const int descriptor : options.inherited) fcntl(descriptor, F_SETFD, 0);
    if (getppid() == parent) execvpe(arguments[0], arguments.data(), variables.data());
    cause = errno;
    _exit(write(failure[1], &cause, sizeof cause) > 0 ? 127 : 126);
  }
  close(failure[1]);
  const bool started = pid_ > 0 && read(failure[0], &cause, sizeof cause) == 0;
  close(failure[0]);
  if (started) return;
  if (pid_ > 0) waitpid(pid_, nullptr, 0);
  throw InputError(fmt::format("cannot run {}: {}", command[0], std::generic_category().message(cause)));
}

Child::~Child() {
  kill(own_group_ ? -pid_ : pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::optional<int> Child::status() {
  // It is not reaped until the destructor, so its id cannot pass to another process.
  siginfo_t ended{};
  if (!status_ && waitid(P_PID, static_cast<id_t>(pid_), &ended, WEXITED | WNOHANG | WNOWAIT) == 0 &&
      ended.si_pid == pid_) {
    status_ = ended.si_code == CLD_EXITED ? ended.si_status : 128 + ended.si_status;
    if (ended.si_code != CLD_EXITED) fatal_signal_ = sigabbrev_np(ended.si_status);
  }
  return status_;
}

std::optional<int> Child::wait_until(std::chrono::steady_clock::time_point deadline) {
  while (!status() && std::chrono::steady_clock::now() < deadline)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  return status_;
}

std::string Child::ending() const {
  const std::string text = fmt::format("ended with status {}", status_.value());
  return fatal_signal_ == nullptr ? text : fmt::format("{} (SIG{})", text, fatal_signal_);
}

void Child::signal(int number) const {
  if (!status_) kill(pid_, number);
}

}  // namespace troupe::cli
