#pragma once

#include <memory>
#include <optional>
#include <span>

#include "models/rules.hpp"

namespace troupe {

/// An optimizer step on some rows of a table.
struct RowStep {
  std::size_t width = 0;
  /// Each row, and then its state. They are changed in place.
  std::span<float> rows{};
  /// Without `right`.
  MeanGradient gradient{};
  double lr = 0;
  double weight_decay = 0;
  /// How often the batch names each row, and the weight of all its samples.
  std::span<const float> sightings{};
  double batch_weight = 0;
};

class RowRule {
 public:
  /// Throws InputError if a setting is out of range. Under 0.1, RowAdaGrad took the mean over the whole batch.
  explicit RowRule(const RowOptimizer& optimizer, bool begun_by_0_1 = false);

  /// The floats that follow a row.
  [[nodiscard]] std::size_t state_size(std::size_t width) const;
  /// Returns whether the gradient and all that it wrote are finite.
  [[nodiscard]] bool apply(const RowStep& step) const;
  /// Without the rate and the decay.
  [[nodiscard]] Settings settings() const;

 private:
  /// Null for RowAdaGrad.
  std::shared_ptr<const BuiltInRule> elementwise_;
  bool counts_updates_ = false;
  float initial_sum_ = 0;
  bool means_over_sightings_;
};

}  // namespace troupe
