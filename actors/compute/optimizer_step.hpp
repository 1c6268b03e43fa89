#pragma once

#include "actors/job/checked_job.hpp"

namespace troupe {

/// The optimizer's step on the host, in every topology. It reads one state and writes another, block by block. The
/// states may be the whole model's, or a shard's slice of it.
struct OptimizerStep {
  const CheckedJob& checked;
  const Rule& rule;
  const Rates& rates;
  /// Turns the summed gradient into its mean, within the job's limit on the norm.
  double scale;
  /// See CheckedJob::policy_scales.
  std::span<const double> policy_scales;
  const ModelState& before;
  const ModelState& after;

  /// Whether the tensor is trained, and its policy was used. If not, `apply` only copies it.
  [[nodiscard]] bool moves(std::size_t tensor) const;
  /// Steps a range of the states, which lies in that tensor. Returns whether all that it wrote is finite.
  [[nodiscard]] bool apply(std::size_t tensor, Range range, MeanGradient sum) const;
};

/// The sum, scaled, and with each element within the job's limit.
MeanGradient clipped_mean(const CheckedJob& checked, MeanGradient sum, double scale);

}  // namespace troupe
