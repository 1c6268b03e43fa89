#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "troupe/runtime.hpp"

namespace troupe {

/// A process's place in a cluster, as a launcher describes it.
struct LaunchRole {
  std::string coordinator{};
  std::uint32_t rank = 0;
  std::uint32_t nodes = 1;
  /// Among the launcher's processes on this machine.
  MachineShare share{};
  /// A listening socket that rank 0 has inherited.
  std::optional<int> listener{};
  /// If there are any, the first so many ranks are only servers, and the rest only trainers.
  std::uint32_t servers = 0;
  /// Where this process must listen, if the launcher says.
  std::string address{};
  /// The same in all ranks of one launch, and different in any other. Empty if nothing tells launches apart.
  std::string launch{};
  /// Where rank 0 listens if the port of `coordinator` is taken, in order. There are none if the user chose that port.
  std::vector<std::uint16_t> spare_ports{};
  /// An inherited socket, on which Troupe's launcher says that a rank has ended.
  std::optional<int> launcher{};
};

/// Looks a variable up. One that is empty counts as not set.
using Variables = std::function<std::optional<std::string>(const char* name)>;

std::optional<std::string> process_environment(const char* name);

/// Knows Troupe's own launcher, Paddle's, torchrun, Kubernetes' indexed jobs, Open MPI and Slurm. Nothing if none of
/// them started several processes. Throws InputError if the variables make no sense.
std::optional<LaunchRole> role_from(const Variables& environment);

}  // namespace troupe
