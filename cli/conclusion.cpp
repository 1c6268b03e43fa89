#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>

#include "commands.hpp"

namespace troupe::cli {

void say(std::string_view line) {
  // The progress bar may be on the line.
  const std::string text = fmt::format("{}troupe: {}\n", isatty(STDERR_FILENO) == 1 ? "\r\x1b[K" : "", line);
  static_cast<void>(std::fputs(text.c_str(), stderr));
}

int conclude(const Result& result) {
  std::string line = fmt::format("{}: {}", to_string(result.stop.reason), result.stop.detail);
  if (!result.lineage.empty()) line += fmt::format("; the winner is member {}", result.lineage.back().member);
  if (result.best) line += fmt::format("; the best model is from step {}", result.best->step);
  if (result.unreadable_samples > 0)
    line += fmt::format("; unreadable samples left out: {}", result.unreadable_samples);
  if (result.lost_samples > 0) line += fmt::format("; samples lost with their nodes: {}", result.lost_samples);
  if (result.lost_updates > 0) line += fmt::format("; updates lost with their shards: {}", result.lost_updates);
  if (result.skipped_steps > 0) line += fmt::format("; steps skipped as non-finite: {}", result.skipped_steps);
  say(line);
  return status_of(result);
}

int status_of(const Result& result) {
  switch (result.stop.reason) {
    case StopReason::finished:
    case StopReason::early_stopping: return succeeded;
    case StopReason::non_finite: return non_finite;
    case StopReason::cancelled: return interrupted;
    case StopReason::failed: break;
  }
  return result.stop.bad_input ? bad_input : failed;
}

}  // namespace troupe::cli
