#pragma once

#include <atomic>

#include "core/threads.hpp"

namespace troupe {

/// The time until which a leader may act. Its voters' answers extend it, and once it has run out it stays so.
/// The coordinator's tasks and listeners look at it from their own threads.
class Lease {
 public:
  [[nodiscard]] bool holds_at(Time now) {
    if (now > until_.load()) revoke();
    return !has_ended_;
  }
  void set(Time until) { until_ = until; }
  void revoke() { has_ended_ = true; }

 private:
  std::atomic<Time> until_ = Time::max();
  std::atomic<bool> has_ended_ = false;
};

}  // namespace troupe
