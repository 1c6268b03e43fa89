#pragma once

#include <cstdint>

#include "troupe/model.hpp"
#include "troupe/optimizer.hpp"

namespace troupe {

struct SchedulePosition {
  /// Before the current one.
  std::uint64_t updates = 0;
  std::uint64_t epochs_completed = 0;
  std::uint64_t total_steps = 0;
};

/// What the learning rate is multiplied by.
double rate_scale(const Schedule& schedule, const Warmup& warmup, const SchedulePosition& position);

/// Throws InputError if a setting is out of range.
Settings schedule_settings(const Schedule& schedule, const Warmup& warmup);

}  // namespace troupe
