// The variables are described in docs/clusters.md.

#include "api/environment.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <ranges>

#include "core/characters.hpp"
#include "core/check.hpp"
#include "core/hash.hpp"

namespace troupe {
namespace {

constexpr std::uint32_t default_port = 7643;

struct Launcher {
  const char* rank;
  const char* nodes;
  const char* local_rank;
  const char* local_nodes;
};

// The innermost comes first: torchrun and mpirun are often started by Slurm.
constexpr std::array launchers = {
    Launcher{"TROUPE_RANK", "TROUPE_NODES", "TROUPE_LOCAL_RANK", "TROUPE_LOCAL_NODES"},
    Launcher{"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    Launcher{"JOB_COMPLETION_INDEX", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"},
    Launcher{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
             "OMPI_COMM_WORLD_LOCAL_SIZE"},
    // A batch script has SLURM_NTASKS too, though it is one process. Only srun's tasks have a step.
    Launcher{"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "TROUPE_LOCAL_NODES"}};

std::optional<std::uint32_t> number_in(const Variables& environment, const char* name) {
  const std::optional<std::string> text = environment(name);
  if (!text) return std::nullopt;
  const std::optional<std::uint32_t> number = parsed_as<std::uint32_t>(*text);
  require(number.has_value(), "{} is \"{}\", which is not a whole number", name, *text);
  return number;
}

/// "gpu[03-05,09],cpu1" begins with gpu03.
std::string first_slurm_host(std::string_view list) {
  std::string host;
  bool in_range = false;
  bool past_first = false;
  for (const char letter : list) {
    if (letter == ',' && !in_range) break;
    if (letter == '[' || letter == ']') {
      in_range = letter == '[';
      past_first = false;
    } else if (in_range && (letter == '-' || letter == ',')) {
      past_first = true;
    } else if (!past_first) {
      host += letter;
    }
  }
  return host;
}

std::string coordinator_in(const Variables& environment, const LaunchRole& role) {
  if (const auto given = environment("TROUPE_COORDINATOR")) return *given;
  if (const auto host = environment("MASTER_ADDR")) {
    // torchrun's own store listens on MASTER_PORT.
    const std::uint32_t port = number_in(environment, "MASTER_PORT").value_or(default_port - 1) + 1;
    const bool is_bare_ipv6 = host->find(':') != std::string::npos && !host->starts_with('[');
    return is_bare_ipv6 ? fmt::format("[{}]:{}", *host, port) : fmt::format("{}:{}", *host, port);
  }
  const std::uint32_t port = default_port + (number_in(environment, "SLURM_JOB_ID").value_or(0) % 10000);
  if (role.share.processes == role.nodes || environment("SLURM_STEP_NUM_NODES") == "1")
    return fmt::format("127.0.0.1:{}", port);
  for (const char* name : {"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"}) {
    if (const auto hosts = environment(name)) return fmt::format("{}:{}", first_slurm_host(*hosts), port);
  }
  reject("this process is rank {} of {}, but does not know where rank 0 is: set TROUPE_COORDINATOR=HOST:PORT",
         role.rank, role.nodes);
}

/// The variables that tell this launch from others, with their values.
std::string launch_variables(const Variables& environment, const Launcher& launcher) {
  const auto values_of = [&](std::initializer_list<const char*> names) {
    std::string text;
    for (const char* name : names) {
      if (const auto value = environment(name)) text += fmt::format("{}={} ", name, *value);
    }
    return text;
  };
  const std::string_view rank = launcher.rank;
  if (rank == "TROUPE_RANK" && environment("TROUPE_LAUNCH")) return values_of({"TROUPE_LAUNCH"});
  std::string text;
  if (std::string_view(launcher.nodes) == "WORLD_SIZE") {
    // Where torchrun holds MASTER_PORT, that is enough, and its agents need not agree on an id.
    text = values_of({"MASTER_PORT"});
    if (environment("TORCHELASTIC_USE_AGENT_STORE") != "True") text += values_of({"TORCHELASTIC_RUN_ID"});
  }
  // A script may have made the ranks from those of mpirun or srun, which then started as many processes.
  const std::optional<std::string> nodes = environment(launcher.nodes);
  if (const auto size = environment("OMPI_COMM_WORLD_SIZE"))
    return size == nodes
               ? text +
                     values_of({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_precondition_transports"})
               : text;
  return environment("SLURM_STEP_NUM_TASKS") == nodes ? text + values_of({"SLURM_JOB_ID", "SLURM_STEP_ID"}) : text;
}

void name_launch(const std::string& variables, bool may_change_port, LaunchRole& role) {
  // Above the ports of Slurm's jobs, and below those of torchrun and those that the kernel gives out.
  constexpr std::uint64_t first_spare_port = default_port + 10000;
  if (variables.empty()) return;
  std::uint64_t hash = Hash().add(variables).value();
  role.launch = fmt::format("{:016x}", hash);
  for (; may_change_port && role.spare_ports.size() < 3; hash /= 10000)
    role.spare_ports.push_back(static_cast<std::uint16_t>(first_spare_port + (hash % 10000)));
}

/// The first server is the coordinator, and trainers come after the servers.
LaunchRole paddle_role(const Variables& environment, std::string_view list) {
  const auto needed = [&](const char* name) {
    require(environment(name).has_value(), "PADDLE_PSERVERS_IP_PORT_LIST is set, so {} must be too", name);
    return name;
  };
  std::vector<std::string> servers;
  for (const auto word : std::views::split(list, ',')) servers.emplace_back(word.begin(), word.end());
  const std::uint32_t trainers = number_in(environment, needed("PADDLE_TRAINERS_NUM")).value();
  require(trainers > 0 && trainers <= 1U << 20U, "PADDLE_TRAINERS_NUM must be from 1 to 2^20");
  const auto count = static_cast<std::uint32_t>(servers.size());
  LaunchRole role{.coordinator = servers[0], .nodes = count + trainers, .servers = count};
  name_launch(std::string(list), false, role);
  role.share.processes = std::max(number_in(environment, "TROUPE_LOCAL_NODES").value_or(1), 1U);
  const std::string name = *environment(needed("TRAINING_ROLE"));
  if (name == "TRAINER") {
    const std::uint32_t trainer = number_in(environment, needed("PADDLE_TRAINER_ID")).value();
    require(trainer < trainers, "PADDLE_TRAINER_ID is {}, but PADDLE_TRAINERS_NUM is {}", trainer, trainers);
    role.rank = count + trainer;
    role.share.index = trainer % role.share.processes;
    return role;
  }
  require(name == "PSERVER", "TRAINING_ROLE is \"{}\", but must be TRAINER or PSERVER", name);
  role.address = fmt::format("{}:{}", *environment(needed("POD_IP")), *environment(needed("PADDLE_PORT")));
  role.rank = static_cast<std::uint32_t>(std::ranges::find(servers, role.address) - servers.begin());
  require(role.rank < count, "this server is {}, by POD_IP and PADDLE_PORT, but PADDLE_PSERVERS_IP_PORT_LIST is {}",
          role.address, list);
  return role;
}

}  // namespace

std::optional<std::string> process_environment(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): there is no other way to read it
  return value == nullptr || *value == '\0' ? std::nullopt : std::optional<std::string>(value);
}

std::optional<LaunchRole> role_from(const Variables& environment) {
  if (const auto servers = environment("PADDLE_PSERVERS_IP_PORT_LIST"); servers && !environment("TROUPE_RANK"))
    return paddle_role(environment, *servers);
  for (const Launcher& launcher : launchers) {
    if (!environment(launcher.rank) || !environment(launcher.nodes)) continue;
    LaunchRole role{.rank = number_in(environment, launcher.rank).value(),
                    .nodes = number_in(environment, launcher.nodes).value(),
                    .listener = number_in(environment, "TROUPE_LISTEN_FD"),
                    .servers = number_in(environment, "TROUPE_SERVERS").value_or(0),
                    .launcher = number_in(environment, "TROUPE_LAUNCHER_FD")};
    if (role.nodes <= 1 && role.rank == 0) return std::nullopt;
    require(role.servers == 0 || role.servers < role.nodes, "{} servers among {} processes leave no trainer",
            role.servers, role.nodes);
    role.share.processes = std::max(number_in(environment, launcher.local_nodes).value_or(1), 1U);
    role.coordinator = coordinator_in(environment, role);
    name_launch(launch_variables(environment, launcher), !environment("TROUPE_COORDINATOR"), role);
    // The user's own count stands, for a launcher that has already given each process its cores and GPUs.
    role.share.processes = std::max(number_in(environment, "TROUPE_LOCAL_NODES").value_or(role.share.processes), 1U);
    role.share.index = number_in(environment, launcher.local_rank).value_or(role.rank) % role.share.processes;
    return role;
  }
  return std::nullopt;
}

}  // namespace troupe
