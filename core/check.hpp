#pragma once

#include <fmt/format.h>

#include <stop_token>
#include <utility>

#include "troupe/error.hpp"

namespace troupe {

/// Not a template, so that the hundreds of checks compile quickly.
[[noreturn, gnu::noinline]] inline void throw_input_error(fmt::string_view format, fmt::format_args args) {
  throw InputError(fmt::vformat(format, args));
}

template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  throw_input_error(format, fmt::make_format_args(args...));
}

/// Throws InputError unless the condition holds.
template <class... Args>
void require(bool condition, fmt::format_string<Args...> format, Args&&... args) {
  if (!condition) throw_input_error(format, fmt::make_format_args(args...));
}

/// Leaves a long call when the run is ending. What such a call throws is ignored.
inline void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) throw Error("the run is ending");
}

}  // namespace troupe
