#include "core/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>

#include <mutex>

namespace troupe {
namespace {

class HostSink : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit HostSink(std::function<void(LogLevel, std::string_view)> write) : sink_(std::move(write)) {}

 protected:
  void sink_it_(const spdlog::details::log_msg& message) override {
    try {
      sink_(message.level == spdlog::level::warn ? LogLevel::warning : LogLevel::info,
            {message.payload.data(), message.payload.size()});
    } catch (...) {  // NOLINT(bugprone-empty-catch): a broken log has nowhere to be reported
    }
  }
  void flush_() override {}

 private:
  std::function<void(LogLevel, std::string_view)> sink_;
};

}  // namespace

Log::Log(std::function<void(LogLevel, std::string_view)> sink) {
  if (sink) logger_ = std::make_shared<spdlog::logger>("troupe", std::make_shared<HostSink>(std::move(sink)));
}

void Log::write(LogLevel level, std::string_view line) const {
  if (logger_) logger_->log(level == LogLevel::warning ? spdlog::level::warn : spdlog::level::info, line);
}

}  // namespace troupe
