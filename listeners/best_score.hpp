#pragma once

#include <fmt/format.h>

#include <cmath>
#include <optional>
#include <string>

#include "core/check.hpp"
#include "troupe/listener.hpp"

namespace troupe {

/// The best value of one metric so far. It lives in the listener's saved state, so it outlasts a resume.
class BestScore {
 public:
  BestScore(std::string metric, Control& control) : metric_(std::move(metric)), state_(control.state()) {}

  /// Throws InputError if the run does not report the metric.
  void start(const StartEvent& event) const {
    const auto reported = event.metrics.find(metric_);
    if (reported == event.metrics.end()) {
      std::string names;
      for (const auto& [name, unused] : event.metrics) names += (names.empty() ? "" : ", ") + name;
      reject("the metric \"{}\" is not reported; this job reports {}{}", metric_, names,
             event.metrics.contains("loss") ? "" : ", as it has no validation data");
    }
    field("sign") = reported->second ? 1 : -1;
  }

  /// How much better `score` is than `other`.
  [[nodiscard]] double gain(double score, double other) const { return field("sign") * (score - other); }

  [[nodiscard]] std::optional<double> best() const {
    return field("found") == 0 ? std::nullopt : std::optional(field("best"));
  }

  /// Records the score if it is the best so far. A non-finite score never is.
  [[nodiscard]] bool offer(double score) const {
    const std::optional<double> before = best();
    if (!std::isfinite(score) || (before && gain(score, *before) <= 0)) return false;
    field("found") = 1;
    field("best") = score;
    return true;
  }

  /// A saved number that belongs to this metric. It starts at 0.
  [[nodiscard]] double& field(std::string_view name) const { return state_[fmt::format("{}.{}", metric_, name)]; }

 private:
  std::string metric_;
  std::map<std::string, double>& state_;
};

}  // namespace troupe
