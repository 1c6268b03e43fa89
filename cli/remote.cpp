// Starting nodes over ssh. On each host, `troupe supervise` runs the program and watches ssh's input, which closes
// however the launcher ends, so that nothing is left behind. That input also carries the user's interrupt, as "!", and
// news of other ranks, as lines. A line of its own on standard error says that the rank has taken over.

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <unistd.h>
#include <wordexp.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <system_error>

#include "commands.hpp"
#include "hosts_file.hpp"
#include "interrupts.hpp"
#include "ranks.hpp"

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::string_view takeover_line = "\x1etroupe: this rank leads\n";

/// One word for a POSIX shell, whatever it holds.
std::string shell_word(std::string_view word) {
  std::string text = "'";
  for (const char letter : word) text += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  return text + "'";
}

/// Splits the text as a shell does, with quotes, ~ and variables, but runs nothing.
std::vector<std::string> ssh_command(const std::string& text) {
  wordexp_t split{};
  std::vector<std::string> words;
  if (wordexp(text.c_str(), &split, WRDE_NOCMD) == 0) {  // NOLINT(concurrency-mt-unsafe): there is no other thread
    words.assign(split.we_wordv, split.we_wordv + split.we_wordc);
    wordfree(&split);
  }
  if (words.empty()) {
    throw InputError(fmt::format(
        "--ssh \"{}\" is not one command: close every quote, and put any of |&;<>(){{}}` in single quotes", text));
  }
  return words;
}

/// Drops what cannot be written: the nodes go on if their output has no reader.
void write_to(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(descriptor, text.data(), text.size());
    if (count <= 0) return;
    text.remove_prefix(static_cast<std::size_t>(count));
  }
}

std::array<int, 2> make_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "cannot make a pipe");
  return ends;
}

/// Copies whole lines from a pipe to one of this process's streams, behind a prefix.
struct Relay {
  int from;
  int to;
  std::string prefix;
  std::string unfinished{};
  bool has_heard_takeover = false;

  void pump() {
    std::array<char, 65536> bytes{};
    const ssize_t count = read(from, bytes.data(), bytes.size());
    if (count > 0) unfinished.append(bytes.data(), static_cast<std::size_t>(count));
    if (const std::size_t at = unfinished.find(takeover_line); at != std::string::npos) {
      unfinished.erase(at, takeover_line.size());
      has_heard_takeover = true;
    }
    if (count == 0) close(std::exchange(from, -1));
    if ((count == 0 && !unfinished.empty()) || unfinished.size() > 16 * bytes.size()) unfinished += '\n';
    for (std::size_t end = unfinished.find('\n'); end != std::string::npos; end = unfinished.find('\n')) {
      write_to(to, prefix + unfinished.substr(0, end + 1));
      unfinished.erase(0, end + 1);
    }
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

std::string remote_command(const Arguments& arguments, const std::vector<Host>& hosts, std::size_t rank,
                           std::map<std::string, std::string> variables) {
  const auto bracketed = [](const std::string& host) {
    return host.find(':') == std::string::npos ? host : fmt::format("[{}]", host);
  };
  const std::string coordinator = hosts[0].address.empty() ? hosts[0].name() : hosts[0].address;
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
  const std::vector<std::string> ssh = ssh_command(arguments.ssh);
  const std::map<std::string, std::string> variables = launch_variables(arguments, hosts.size());
  catch_interrupts();
  std::deque<Child> ranks;
  std::vector<Relay> relays;
  std::vector<int> lifelines;
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    std::vector<std::string> command = ssh;
    command.insert(command.end(), {"-T", "-oBatchMode=yes", "-oConnectTimeout=30", "-oServerAliveInterval=20",
                                   hosts[rank].login, remote_command(arguments, hosts, rank, variables)});
    const std::array input = make_pipe();
    const std::array output = make_pipe();
    const std::array errors = make_pipe();
    ranks.emplace_back(
        ChildOptions{.command = command, .streams = {input[0], output[1], errors[1]}, .own_group = true});
    for (const int end : {input[0], output[1], errors[1]}) close(end);
    lifelines.push_back(input[1]);
    const std::string prefix = fmt::format("[{} {}] ", rank, hosts[rank].name());
    relays.insert(relays.end(), {{output[0], STDOUT_FILENO, prefix}, {errors[0], STDERR_FILENO, prefix}});
  }
  const auto pass_on_interrupt = [&] {
    for (const int lifeline : lifelines) write_to(lifeline, "!");
  };
  const auto report_end = [&](std::size_t ended, const std::string& news) {
    for (std::size_t rank = 0; rank < lifelines.size(); ++rank) {
      if ((ended == 0) != (rank == 0)) write_to(lifelines[rank], news + '\n');
    }
  };
  const auto pass_time = [&]() -> std::optional<std::size_t> {
    pump_all(relays, 20);
    for (std::size_t i = 0; i < relays.size(); ++i) {
      if (std::exchange(relays[i].has_heard_takeover, false)) return i / 2;
    }
    return std::nullopt;
  };
  const int status = wait_for_ranks(ranks, {pass_time, pass_on_interrupt, report_end});
  ranks.clear();
  while (pump_all(relays, 0)) {
  }
  constexpr int ssh_failed = 255;
  return status == ssh_failed ? failed : status;
}

int supervise(const Arguments& arguments) {
  using Clock = std::chrono::steady_clock;
  constexpr auto time_to_save = 10s;
  catch_interrupts();
  const LauncherSocket to_child;
  ChildOptions options{
      .command = arguments.program, .streams = {open("/dev/null", O_RDONLY | O_CLOEXEC), -1, -1}, .own_group = true};
  to_child.pass_to(options);
  Child child(options);
  pollfd lifeline{STDIN_FILENO, POLLIN, 0};
  std::string news;
  bool is_stopping = false;
  bool has_signalled = false;
  Clock::time_point deadline = Clock::time_point::max();
  const auto pass_on_takeover = [&] {
    if (to_child.successor()) write_to(STDERR_FILENO, takeover_line);
  };
  for (; !child.status() && Clock::now() < deadline; pass_on_takeover()) {
    // Only once: a second signal would end the child before it has saved.
    if ((is_stopping || pending_interrupt().signal != 0) && !std::exchange(has_signalled, true)) child.signal(SIGTERM);
    if (poll(&lifeline, 1, 20) <= 0) continue;
    if (char byte = 0; read(STDIN_FILENO, &byte, 1) <= 0) {
      // The launcher has gone.
      lifeline.fd = -1;
      deadline = Clock::now() + time_to_save;
      is_stopping = true;
    } else if (byte == '!') {
      is_stopping = true;
    } else if (byte == '\n') {
      to_child.post(std::exchange(news, {}));
    } else {
      news += byte;
    }
  }
  pass_on_takeover();
  return child.status().value_or(failed);
}

}  // namespace troupe::cli
