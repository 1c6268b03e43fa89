#pragma once

// Evolution strategies have one model, so they are a step of sync averaging in which each portion is a member. Only
// the members' scores are summed between nodes, and each node makes the gradient from those and the seeds.

#include "actors/mail.hpp"
#include "actors/node.hpp"

namespace troupe {

Floats perturbed(const Node& node, const Floats& weights, std::uint64_t step, std::uint64_t member);

/// Puts the member's fitness in its place among the sums. One without a finite score counts for nothing else.
Tally as_fitness(const CheckedJob& checked, Tally scored, std::uint64_t member);

/// From -0.5 for the least to 0.5 for the greatest. Equals share their mean.
std::vector<double> centred_ranks(std::span<const double> fitness);

/// Threads share it by ranges of the vector.
class GradientEstimate {
 public:
  GradientEstimate(const Node& node, std::uint64_t step, Averaged scores);

  /// If no member was scored, and one threw.
  [[nodiscard]] std::optional<Stop> failure() const;
  void compute(Range range) const;
  /// After `compute` has covered the vector.
  [[nodiscard]] const Averaged& gradient() const { return averaged_; }

 private:
  const Node& node_;
  std::uint64_t step_;
  Averaged averaged_;
  std::vector<double> ranks_;
};

}  // namespace troupe
