#pragma once

#include <fmt/format.h>

#include "api/toml_section.hpp"

namespace troupe {

/// Refuses a size before any memory is set aside for it. Leaves `size` as it is if the key is absent.
inline void read_size(const JobSection& section, std::string_view key, std::uint64_t& size, std::uint64_t least,
                      std::uint64_t most) {
  section.read(key, size);
  if (size < least || size > most) section.refuse(key, fmt::format("must be from {} to {}, not {}", least, most, size));
}

}  // namespace troupe
