#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace troupe {

/// A process's place in a cluster, as a launcher describes it.
struct LaunchRole {
  std::string coordinator{};
  std::uint32_t rank = 0;
  std::uint32_t nodes = 1;
  /// The launcher's processes on this machine, which share its cores.
  std::uint32_t local_nodes = 1;
  /// A listening socket that rank 0 has inherited.
  std::optional<int> listener{};
};

/// Nothing if no launcher started this process. Throws InputError if its variables make no sense.
std::optional<LaunchRole> role_from_environment();

}  // namespace troupe
