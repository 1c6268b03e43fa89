#pragma once

#include "core/floats.hpp"
#include "core/range.hpp"
#include "troupe/model.hpp"

namespace troupe {

/// A model whose step is no single gradient. Each portion gathers **experience**, and one node then learns from all of
/// it, in many updates. What a step **carries** over to the next, such as episodes under way, is part of the state.
/// The runtime passes both on without reading them.
class RolloutModel : public Model {
 public:
  struct Layout {
    /// The samples in a step. `Job::batch` counts those in an update.
    std::uint64_t moves = 0;
    std::uint64_t usual_portions = 1;
    std::uint64_t most_portions = 1;
    /// The episodes in a portion of a validation.
    std::uint64_t scored_together = 1;
  };

  struct Played {
    Floats experience{};
    std::uint64_t moves = 0;
    /// As from `Model::gradient`.
    double loss = 0;
  };

  struct Learning {
    /// In the portions' order.
    std::span<const Floats> experience;
    const Floats& carried;
    /// They change in place.
    std::span<float> weights;
    std::uint64_t step = 0;
    std::uint64_t batch = 0;
    const Hyperparameters& hyperparameters;
    std::stop_token stop;
    /// The optimizer's `count`th update of some whole tensors, by their mean gradient and at that share of its rate.
    /// Returns whether all that it wrote is finite. Threads may call it at once, for different tensors.
    std::function<bool(Range weights, std::span<const float> gradient, std::uint64_t count, double share)> update;
    /// Whether `update` calls a host's code, which must then stay on this thread.
    bool updates_by_host = false;
  };

  struct Learnt {
    Floats carried{};
    Records records{};
    bool is_finite = true;
  };

  [[nodiscard]] virtual Layout layout() const = 0;
  /// Its settings that a step's hyperparameters can override.
  [[nodiscard]] virtual Hyperparameters tunables() const = 0;
  /// The `portion`th of so many. `carried` is empty before the first step.
  virtual Played play(Pass& pass, const Floats& carried, std::uint64_t portion, std::uint64_t portions) = 0;
  /// Several threads call it at once.
  [[nodiscard]] virtual Learnt learn(const Learning& learning) const = 0;

  double gradient(Pass& pass, std::span<float> gradient) final;
};

/// Throws InputError unless that one of a RolloutModel's tunables can take the value.
void check_rollout_setting(const std::string& name, double value);

}  // namespace troupe
