// Starting nodes over ssh. On each host, `troupe supervise` runs the program and watches ssh's input, which closes
// however the launcher ends, so that nothing is left behind.

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <sstream>
#include <system_error>

#include "commands.hpp"
#include "hosts_file.hpp"
#include "interrupts.hpp"
#include "ranks.hpp"

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;

/// One word for a POSIX shell, whatever it holds.
std::string shell_word(std::string_view word) {
  std::string text = "'";
  for (const char letter : word) text += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return text + "'";
}

std::array<int, 2> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  return ends;
}

/// Copies whole lines from a pipe to one of this process's streams, behind a prefix.
struct Relay {
  int from;
  std::FILE* to;
  std::string prefix;
  std::string unfinished{};

  void pump() {
    std::array<char, 65536> bytes{};
    const ssize_t count = read(from, bytes.data(), bytes.size());
    if (count > 0) unfinished.append(bytes.data(), static_cast<std::size_t>(count));
    if (count == 0) close(std::exchange(from, -1));
    if ((count == 0 && !unfinished.empty()) || unfinished.size() > 16 * bytes.size()) unfinished += '\n';
    for (std::size_t end = unfinished.find('\n'); end != std::string::npos; end = unfinished.find('\n')) {
      fmt::print(to, "{}{}", prefix, unfinished.substr(0, end + 1));
      unfinished.erase(0, end + 1);
    }
    static_cast<void>(std::fflush(to));
  }
};

/// Returns whether there was anything to do.
bool pump_all(std::vector<Relay>& relays, int wait_ms) {
  std::vector<pollfd> polled;
  polled.reserve(relays.size());
  for (const Relay& relay : relays) polled.push_back({relay.from, POLLIN, 0});
  if (poll(polled.data(), polled.size(), wait_ms) <= 0) return false;
  for (std::size_t i = 0; i < relays.size(); ++i) {
    if (polled[i].revents != 0) relays[i].pump();
  }
  return true;
}

std::string remote_command(const Arguments& arguments, const std::vector<Host>& hosts, std::size_t rank) {
  const auto bracketed = [](const std::string& host) {
    return host.find(':') == std::string::npos ? host : fmt::format("[{}]", host);
  };
  const std::string coordinator = hosts[0].address.empty() ? hosts[0].name() : hosts[0].address;
  std::map<std::string, std::string> variables = launch_variables(arguments, hosts.size());
  variables.insert({{"TROUPE_COORDINATOR", fmt::format("{}:{}", bracketed(coordinator), arguments.port)},
                    {"TROUPE_RANK", fmt::to_string(rank)},
                    {"TROUPE_NODES", fmt::to_string(hosts.size())},
                    {"TROUPE_LOCAL_RANK",
                     fmt::to_string(std::ranges::count(std::span(hosts).first(rank), hosts[rank].name(), &Host::name))},
                    {"TROUPE_LOCAL_NODES", fmt::to_string(std::ranges::count(hosts, hosts[rank].name(), &Host::name))},
                    {"TROUPE_ADVERTISE", bracketed(hosts[rank].address)}});
  std::string command = fmt::format("cd {} && exec env", shell_word(std::filesystem::current_path().native()));
  for (const auto& [name, value] : variables)
    command += fmt::format(" {}={}", name, shell_word(std::string_view(value)));
  command += fmt::format(" {} supervise --", shell_word(std::string_view(own_path())));
  for (const std::string_view word : arguments.program) command += fmt::format(" {}", shell_word(word));
  return command;
}

}  // namespace

int launch_over_ssh(const Arguments& arguments) {
  const std::vector<Host> hosts = read_hosts(arguments.hosts);
  if (security_variables(arguments.runtime).empty()) {
    throw InputError("--hosts needs --tls DIR, with certificates from `troupe certs DIR`, or else --insecure");
  }
  catch_interrupts();
  std::deque<Child> ranks;
  std::vector<Relay> relays;
  std::vector<int> lifelines;
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    std::istringstream words(arguments.ssh);
    std::vector<std::string> command(std::istream_iterator<std::string>(words), {});
    command.insert(command.end(), {"-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=20",
                                   hosts[rank].login, remote_command(arguments, hosts, rank)});
    const std::array input = make_pipe();
    const std::array output = make_pipe();
    const std::array errors = make_pipe();
    ranks.emplace_back(
        ChildOptions{.command = command, .streams = {input[0], output[1], errors[1]}, .own_group = true});
    // This process keeps the input's reading end too, so that writing to a finished ssh raises no SIGPIPE.
    for (const int end : {output[1], errors[1]}) close(end);
    lifelines.push_back(input[1]);
    const std::string prefix = fmt::format("[{} {}] ", rank, hosts[rank].name());
    relays.insert(relays.end(), {{output[0], stdout, prefix}, {errors[0], stderr, prefix}});
  }
  const int status = wait_for_ranks(
      ranks, [&] { pump_all(relays, 20); },
      [&] {
        for (const int lifeline : lifelines) std::ignore = write(lifeline, "!", 1);
      });
  ranks.clear();
  while (pump_all(relays, 0)) {
  }
  constexpr int ssh_failed = 255;
  return status == ssh_failed ? failed : status;
}

int supervise(const Arguments& arguments) {
  using Clock = std::chrono::steady_clock;
  constexpr auto time_to_save = 10s;
  Child child({.command = arguments.program,
               .streams = {open("/dev/null", O_RDONLY | O_CLOEXEC), -1, -1},
               .own_group = true,
               .ignores_broken_pipes = true});
  pollfd lifeline{STDIN_FILENO, POLLIN, 0};
  Clock::time_point deadline = Clock::time_point::max();
  while (!child.status() && Clock::now() < deadline) {
    if (poll(&lifeline, 1, 20) <= 0) continue;
    // A byte is the user's Ctrl-C, and the end of the input means that the launcher has gone.
    if (char byte = 0; read(STDIN_FILENO, &byte, 1) <= 0) {
      lifeline.fd = -1;
      deadline = Clock::now() + time_to_save;
    }
    child.signal(SIGTERM);
  }
  return child.status().value_or(failed);
}

}  // namespace troupe::cli
