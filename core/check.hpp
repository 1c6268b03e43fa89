#pragma once

#include <fmt/format.h>

#include <utility>

#include "troupe/error.hpp"

namespace troupe {

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw InputError(fmt::format(format, std::forward<Args>(args)...));
}

/// Throws InputError unless the condition holds.
template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) reject(format, std::forward<Args>(args)...);
}

}  // namespace troupe
