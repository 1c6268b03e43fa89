#pragma once

#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

namespace troupe {

/// Writes the parts to "NAME.partial", syncs it and renames it, so that `path` is either the old file or the whole
/// new one. Throws Error with the system's cause.
void write_atomically(const std::filesystem::path& path, const std::vector<std::span<const std::byte>>& parts);

}  // namespace troupe
