#include "core/log.hpp"

#include <mutex>

namespace troupe {

struct Log::Sink {
  std::function<void(LogLevel, std::string_view)> write;
  std::mutex mutex{};
};

Log::Log(std::function<void(LogLevel, std::string_view)> sink) {
  if (sink) sink_ = std::make_shared<Sink>(std::move(sink));
}

void Log::write(LogLevel level, std::string_view line) const {
  if (!sink_) return;
  const std::scoped_lock lock(sink_->mutex);
  try {
    sink_->write(level, line);
  } catch (...) {  // NOLINT(bugprone-empty-catch): a broken log has nowhere to be reported
  }
}

}  // namespace troupe
