#pragma once

#include <fmt/core.h>

#include <functional>
#include <memory>
#include <string_view>

#include "troupe/runtime.hpp"

namespace troupe {

/// Passes lines to the host's sink, one at a time. Copies share the sink.
class Log {
 public:
  explicit Log(std::function<void(LogLevel, std::string_view)> sink = {});

  template <class... Args>
  void info(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::info, fmt::format(format, std::forward<Args>(args)...));
  }
  template <class... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) const {
    write(LogLevel::warning, fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  struct Sink;

  void write(LogLevel level, std::string_view line) const;

  std::shared_ptr<Sink> sink_;
};

}  // namespace troupe
