#pragma once

#include "core/check.hpp"

namespace troupe {

/// Of a table's rows, and of GraphSAGE's hidden layer.
inline constexpr std::size_t largest_width = 65536;
inline constexpr std::size_t most_classes = std::size_t{1} << 24U;

inline void require_size(std::string_view what, std::size_t size, std::size_t most) {
  require(size > 0 && size <= most, "{} must be from 1 to {}, not {}", what, most, size);
}

}  // namespace troupe
