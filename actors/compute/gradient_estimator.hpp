#pragma once

#include "actors/compute/node.hpp"

namespace troupe {

/// Takes the place of the backward pass. Each portion scores its own variant of the weights on the whole batch, and
/// only the scores are summed between nodes. Every node then makes the same gradient from them.
class GradientEstimator {
 public:
  virtual ~GradientEstimator() = default;

  [[nodiscard]] virtual std::uint64_t variants() const = 0;
  [[nodiscard]] virtual Floats variant(const Node& node, const Floats& weights, std::uint64_t step,
                                       std::uint64_t index) const = 0;
  /// Puts a variant's fitness in its place among the sums.
  [[nodiscard]] virtual LossSums as_fitness(const CheckedJob& checked, LossSums scored, std::uint64_t index) const = 0;
  /// Turns the summed fitness into a gradient. The loss becomes NaN if no variant has a finite score.
  virtual void estimate(const Node& node, std::uint64_t step, Averaged& scores) const = 0;
};

}  // namespace troupe
