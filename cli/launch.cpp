#include <arpa/inet.h>
#include <fmt/format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <deque>
#include <random>
#include <system_error>
#include <thread>

#include "child.hpp"
#include "commands.hpp"
#include "interrupts.hpp"
#include "ranks.hpp"

namespace troupe::cli {
namespace {

using namespace std::chrono_literals;

/// The launcher opens the coordinator's socket, so that nothing can take the port before the coordinator starts.
std::pair<int, std::string> listen_on_loopback() {
  const int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (bind(listener, generic, size) != 0 || listen(listener, SOMAXCONN) != 0 ||
      getsockname(listener, generic, &size) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot listen on loopback");
  }
  return {listener, fmt::format("127.0.0.1:{}", ntohs(address.sin_port))};
}

}  // namespace

std::map<std::string, std::string> security_variables(const RuntimeOptions& options) {
  if (!options.tls.empty()) return {{"TROUPE_TLS", std::filesystem::absolute(options.tls)}};
  if (options.insecure) return {{"TROUPE_INSECURE", "1"}};
  return {};
}

std::map<std::string, std::string> launch_variables(const Arguments& arguments, std::size_t processes) {
  if (arguments.servers >= processes)
    throw InputError(
        fmt::format("--servers {} leaves no trainer: there must be more processes or hosts", arguments.servers));
  std::map<std::string, std::string> variables = security_variables(arguments.runtime);
  if (arguments.servers > 0) variables["TROUPE_SERVERS"] = fmt::to_string(arguments.servers);
  std::random_device device;
  variables["TROUPE_LAUNCH"] = fmt::format("{:08x}{:08x}", device(), device());
  return variables;
}

int launch(const Arguments& arguments) {
  if (!arguments.hosts.empty()) return launch_over_ssh(arguments);
  catch_interrupts();
  const auto [listener, address] = listen_on_loopback();
  const std::map<std::string, std::string> variables = launch_variables(arguments, arguments.processes);
  const LauncherSocket to_first;
  const LauncherSocket to_others;
  std::deque<Child> ranks;
  for (std::uint32_t rank = 0; rank < arguments.processes; ++rank) {
    ChildOptions options{.command = arguments.program,
                         .environment = {{"TROUPE_COORDINATOR", address},
                                         {"TROUPE_RANK", fmt::to_string(rank)},
                                         {"TROUPE_NODES", fmt::to_string(arguments.processes)},
                                         {"TROUPE_LOCAL_RANK", fmt::to_string(rank)},
                                         {"TROUPE_LOCAL_NODES", fmt::to_string(arguments.processes)},
                                         {"TROUPE_LISTEN_FD", rank == 0 ? fmt::to_string(listener) : ""}}};
    options.environment.insert(variables.begin(), variables.end());
    if (rank == 0) options.inherited.push_back(listener);
    (rank == 0 ? to_first : to_others).pass_to(options);
    ranks.emplace_back(options);
  }
  close(listener);
  const auto pass_on_interrupt = [&] {
    const Interrupt interrupt = pending_interrupt();
    if (interrupt.from_terminal) return;
    for (const Child& rank : ranks) rank.signal(interrupt.signal);
  };
  const auto report_end = [&](std::size_t ended, const std::string& news) {
    (ended == 0 ? to_others : to_first).post(news);
  };
  const auto pass_time = [&] {
    std::this_thread::sleep_for(20ms);
    const std::optional<std::size_t> first = to_first.successor();
    const std::optional<std::size_t> other = to_others.successor();
    return other ? other : first;
  };
  return wait_for_ranks(ranks, {pass_time, pass_on_interrupt, report_end});
}

}  // namespace troupe::cli
