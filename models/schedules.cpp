#include "models/schedules.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/check.hpp"
#include "core/overloaded.hpp"

namespace troupe {

double rate_scale(const Schedule& schedule, const Warmup& warmup, const SchedulePosition& position) {
  const auto t = static_cast<double>(position.updates);
  const auto warmup_end = static_cast<double>(warmup.steps);
  const auto step_decay = [&](const StepDecay& decay) {
    const std::uint64_t by_steps = decay.every_steps == 0 ? 0 : position.updates / decay.every_steps;
    const auto by_epochs =
        std::ranges::count_if(decay.at_epochs, [&](std::uint64_t epoch) { return epoch <= position.epochs_completed; });
    return std::pow(decay.gamma, static_cast<double>(by_steps) + static_cast<double>(by_epochs));
  };
  const auto cosine = [&](const Cosine& curve) {
    const auto end = static_cast<double>(curve.steps == 0 ? position.total_steps : curve.steps);
    const double done = std::clamp((t - warmup_end) / std::max(end - warmup_end, 1.0), 0.0, 1.0);
    return std::lerp(curve.final_scale, 1.0, (1 + std::cos(std::numbers::pi * done)) / 2);
  };
  const auto noam = [&](const Noam& curve) {
    if (position.updates == 0) return 0.0;
    return std::min(1 / std::sqrt(t), t * std::pow(static_cast<double>(curve.warmup_steps), -1.5)) /
           std::sqrt(static_cast<double>(curve.d_model));
  };
  const double scale = std::visit(Overloaded{[](ConstantRate) { return 1.0; }, step_decay, cosine, noam,
                                             [&](const InverseTime& decay) { return 1 / (1 + (decay.gamma * t)); }},
                                  schedule);
  return t < warmup_end ? scale * std::lerp(warmup.start_scale, 1.0, t / warmup_end) : scale;
}

Settings schedule_settings(const Schedule& schedule, const Warmup& warmup) {
  const auto scale = [](std::string_view key, double value) {
    require(value >= 0 && std::isfinite(value), "schedule.{} must be finite and at least 0", key);
    return fmt::to_string(value);
  };
  Settings settings =
      std::visit(Overloaded{[](ConstantRate) { return Settings{{"type", "constant"}}; },
                            [&](const StepDecay& decay) {
                              require(decay.every_steps > 0 || !decay.at_epochs.empty(),
                                      "schedule: a step decay needs every_steps or at_epochs");
                              return Settings{{"type", "step"},
                                              {"gamma", scale("gamma", decay.gamma)},
                                              {"every_steps", fmt::to_string(decay.every_steps)},
                                              {"at_epochs", fmt::format("[{}]", fmt::join(decay.at_epochs, ", "))}};
                            },
                            [&](const Cosine& curve) {
                              return Settings{{"type", "cosine"},
                                              {"steps", fmt::to_string(curve.steps)},
                                              {"final_scale", scale("final_scale", curve.final_scale)}};
                            },
                            [&](const InverseTime& decay) {
                              return Settings{{"type", "inverse_time"}, {"gamma", scale("gamma", decay.gamma)}};
                            },
                            [](const Noam& curve) {
                              require(curve.d_model > 0 && curve.warmup_steps > 0,
                                      "schedule: d_model and warmup_steps must be above 0");
                              return Settings{{"type", "noam"},
                                              {"d_model", fmt::to_string(curve.d_model)},
                                              {"warmup_steps", fmt::to_string(curve.warmup_steps)}};
                            }},
                 schedule);
  if (warmup.steps > 0) {
    settings["warmup.steps"] = fmt::to_string(warmup.steps);
    settings["warmup.start_scale"] = scale("warmup.start_scale", warmup.start_scale);
  }
  return settings;
}

}  // namespace troupe
