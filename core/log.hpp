#pragma once

#include <fmt/core.h>

#include <functional>
#include <memory>
#include <string_view>

#include "troupe/runtime.hpp"

namespace spdlog {
class logger;
}

namespace troupe {

/// A runtime's own spdlog logger, which is in no registry and writes only to the host's sink.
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
  void write(LogLevel level, std::string_view line) const;

  std::shared_ptr<spdlog::logger> logger_;
};

}  // namespace troupe
