#include "api/cluster_setup.hpp"

#include <algorithm>
#include <random>
#include <thread>

#include "api/devices.hpp"
#include "api/environment.hpp"
#include "api/load_module.hpp"
#include "core/archive.hpp"
#include "core/check.hpp"
#include "core/text.hpp"

namespace troupe {
namespace {

constexpr std::uint32_t most_threads = 4096;

void check(const RuntimeOptions& options) {
  require(options.trainers.value_or(0) <= most_threads && options.feeders.value_or(0) <= most_threads,
          "runtime: trainers and feeders must each be at most {}", most_threads);
  require(options.shards.value_or(1) > 0 && options.shards.value_or(1) <= 1024,
          "runtime: shards must be from 1 to 1024");
  require(options.copies > 0, "runtime: copies must be at least 1");
  require(options.nodes > 0, "runtime: nodes must be at least 1");
  require(options.nodes == 1 || !options.listen.empty(), "runtime: waiting for {} nodes needs an address to listen at",
          options.nodes);
  for (const Seconds timeout : {options.join_timeout, options.rejoin_timeout, options.failure_timeout,
                                options.callback_timeout, options.stop_timeout}) {
    require(timeout.count() > 0, "runtime: timeouts must be above 0");
  }
}

NodeRole role_of(const RuntimeOptions& options, const std::optional<LaunchRole>& launch) {
  if (options.role || !launch || launch->servers == 0) return options.role.value_or(NodeRole::both);
  return launch->rank < launch->servers ? NodeRole::server : NodeRole::trainer;
}

/// A scheduler may publish the coordinator's name only after it has started the other nodes.
std::vector<Endpoint> resolve_patiently(const std::string& address, Seconds patience, const Log& log) {
  const Time deadline = after(Clock::now(), patience);
  for (int tries = 0;; ++tries) {
    try {
      return resolve(address);
    } catch (const UnknownHost& error) {
      if (Clock::now() >= deadline) throw;
      if (tries % 10 == 0) log.warn("{}; trying again", error.what());
      std::this_thread::sleep_for(std::min<Seconds>(patience, Seconds(1)));
    }
  }
}

/// Whether the address itself says loopback. A machine's own name may merely resolve to it, as on Debian.
bool names_loopback(std::string_view address) {
  return address.starts_with("localhost:") || address.starts_with("127.") || address.starts_with("[::1]:");
}

void require_loopback(const std::vector<Endpoint>& endpoints, std::string_view address) {
  require(
      std::ranges::all_of(endpoints, &Endpoint::is_loopback),
      "{} is not a loopback address, so it needs TLS: make certificates with `troupe certs DIR`, and give every node "
      "--tls DIR or TROUPE_TLS=DIR; or, on a network that you trust, --insecure or TROUPE_INSECURE=1",
      address);
}

std::string with_port(const std::string& address, std::uint16_t port) {
  return fmt::format("{}:{}", address.substr(0, address.rfind(':')), port);
}

std::vector<Endpoint> with_spare_ports(const std::vector<Endpoint>& first, const std::vector<std::uint16_t>& ports) {
  std::vector<Endpoint> all = first;
  for (const std::uint16_t port : ports) {
    for (const Endpoint& endpoint : first) all.push_back(endpoint.with_port(port));
  }
  return all;
}

struct Addresses {
  bool may_leave_machine;
  Seconds patience;
  const Log& log;

  [[nodiscard]] std::vector<Endpoint> permitted(const std::string& address) const {
    std::vector<Endpoint> endpoints = resolve_patiently(address, patience, log);
    if (!may_leave_machine) require_loopback(endpoints, address);
    return endpoints;
  }

  /// A launcher's address is what others dial, which need not be one of this machine's.
  [[nodiscard]] Descriptor listen(const std::string& address, bool from_launcher = false) const {
    const Endpoint named = permitted(address).front();
    const bool is_for_others = may_leave_machine && !names_loopback(address) && (from_launcher || named.is_loopback());
    return is_for_others ? listen_everywhere(named.port()) : listen_at(named);
  }

  /// For rank 0: at the first of the launch's ports that is free.
  [[nodiscard]] Descriptor listen(const LaunchRole& launch) const {
    if (launch.listener) return adopt_listener(*launch.listener);
    for (std::size_t spare = 0;; ++spare) {
      try {
        return listen(spare == 0 ? launch.coordinator : with_port(launch.coordinator, launch.spare_ports[spare - 1]),
                      true);
      } catch (const PortTaken&) {
        if (spare == launch.spare_ports.size()) throw;
      }
    }
  }
};

std::string option_or_variable(const std::string& option, const char* variable) {
  return option.empty() ? process_environment(variable).value_or("") : option;
}

std::string advertised_address(const std::string& advertise) {
  if (advertise.empty()) return advertise;
  const bool has_port =
      advertise.starts_with('[') ? !advertise.ends_with(']') : std::ranges::count(advertise, ':') == 1;
  const Endpoint endpoint = resolve(has_port ? advertise : advertise + ":0").front();
  return endpoint.text();
}

Placement placement_of(const RuntimeOptions& options, const std::optional<LaunchRole>& launch, NodeRole role) {
  return {.join = launch && launch->rank > 0 ? launch->coordinator : options.join,
          .rank = launch ? std::optional(launch->rank) : std::nullopt,
          .nodes = launch ? launch->nodes : options.nodes,
          .min_nodes = options.min_nodes,
          // MPI ends all ranks when one is lost.
          .takeover = options.takeover && options.exchange != Exchange::mpi,
          .join_timeout = options.join_timeout,
          .rejoin_timeout = options.rejoin_timeout,
          .failure_timeout = options.failure_timeout,
          .serves = role != NodeRole::trainer,
          .shards = options.shards.value_or(0),
          .copies = options.copies};
}

TransportOptions transport_of(const RuntimeOptions& options, const LaunchRole& launch) {
  const std::string tls = option_or_variable(options.tls, "TROUPE_TLS");
  return {.tls = tls.empty() ? std::nullopt : std::optional<Tls>(tls),
          .failure_timeout = options.failure_timeout,
          .is_private = tls.empty() && !options.insecure && process_environment("TROUPE_INSECURE") != "1",
          .launch = launch.launch,
          .searches_ports = !launch.spare_ports.empty(),
          .launcher = adopt_launcher_socket(launch.launcher.value_or(-1)),
          .rank = launch.rank};
}

std::shared_ptr<Fabric> connect_mpi(const std::optional<LaunchRole>& launch, NodeId token, const Log& log) {
  require(launch.has_value(), "the exchange mpi is for processes that mpirun or srun has started");
  std::shared_ptr<Fabric> fabric = load_module<decltype(troupe_mpi)>("MPI", "troupe_mpi")(token);
  require(
      fabric->tokens().size() == launch->nodes,
      "the exchange mpi: this process is one of {} nodes, but MPI has {}; start them with the mpirun of the MPI that "
      "Troupe was built with, or give srun --mpi=pmix",
      launch->nodes, counted(fabric->tokens().size(), "rank"));
  if (launch->rank == 0) log.info("tensors travel by MPI, between {} ranks", launch->nodes);
  return fabric;
}

}  // namespace

NodeId random_node_id() {
  std::random_device device;
  return std::uniform_int_distribution<NodeId>(NodeId{1} << 16U, UINT64_MAX >> 1U)(device);
}

NodeId ClusterSetup::node_id(std::uint64_t run) const { return token_ ^ (run & 0xFFFFU); }

ClusterSetup::ClusterSetup(const RuntimeOptions& options, const Log& log) : token_(random_node_id()) {
  check(options);
  const bool is_placed = !options.listen.empty() || !options.join.empty();
  const std::optional<LaunchRole> launch = is_placed ? std::nullopt : role_from(process_environment);
  if (launch) {
    data_rank = launch->rank - std::min(launch->rank, launch->servers);
    data_ranks = launch->nodes - launch->servers;
  }
  role = role_of(options, launch);
  placement = placement_of(options, launch, role);
  briefing = {placement.join.empty() ? fmt::format("{:016x}", token_) : "", options.briefing};
  place_on_devices(role == NodeRole::server ? RuntimeOptions{.trainers = 0} : options,
                   options.share.value_or(launch ? launch->share : MachineShare{}), placement);
  if (!is_placed && !launch) {
    require(placement.trainers > 0, "runtime: a process that works alone needs a trainer");
    require(placement.serves, "runtime: a process that works alone needs both roles");
    require(options.min_nodes <= 1, "runtime: a process that works alone cannot wait for {} nodes", options.min_nodes);
    return;
  }

  transport = transport_of(options, launch.value_or(LaunchRole{}));
  transport->briefing = pack(briefing).bytes;
  if (options.exchange == Exchange::mpi) transport->fabric = connect_mpi(launch, token_, log);
  const Addresses addresses{
      .may_leave_machine = !transport->is_private, .patience = launch ? options.join_timeout : Seconds(0), .log = log};
  if (!options.listen.empty()) transport->listener = addresses.listen(options.listen);
  if (launch && !launch->address.empty() && launch->rank > 0)
    transport->listener = addresses.listen(launch->address, true);
  if (!placement.join.empty()) {
    coordinator = with_spare_ports(addresses.permitted(placement.join), launch.value_or(LaunchRole{}).spare_ports);
    transport->advertised = advertised_address(option_or_variable(options.advertise, "TROUPE_ADVERTISE"));
    if (transport->advertised.empty() && launch) transport->advertised = advertised_address(launch->address);
    const std::uint16_t port = transport->advertised.empty() ? 0 : addresses.permitted(transport->advertised)[0].port();
    const bool is_reached_otherwise =
        !transport->advertised.empty() || (coordinator[0].is_loopback() && !names_loopback(placement.join));
    if (!transport->listener && addresses.may_leave_machine && is_reached_otherwise)
      transport->listener = listen_everywhere(port);
    return;
  }
  if (launch) transport->listener = addresses.listen(*launch);
  const Endpoint listening = Endpoint::local_end_of(transport->listener);
  placement.address = launch ? with_port(launch->coordinator, listening.port()) : listening.text();
}

}  // namespace troupe
