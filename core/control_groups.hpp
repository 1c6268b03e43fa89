#pragma once

// The limits that control groups, of version 1 or 2, set for this process, as in a container or under a scheduler.
// Each is the lowest of its own group and those above. `root` is the folder that holds proc and sys.

#include <filesystem>
#include <optional>

namespace troupe {

/// In cores, and not always a whole number.
std::optional<double> cpu_quota(const std::filesystem::path& root = "/");

/// In bytes.
std::optional<double> memory_quota(const std::filesystem::path& root = "/");

}  // namespace troupe
