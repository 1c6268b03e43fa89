#pragma once

#include <vector>

#include "troupe/metric.hpp"

namespace troupe {

/// The outputs of some samples, for a metric that needs their order. Its memory is bounded: past 2^18 distinct outputs
/// it joins neighbours, by their ranks and whatever their values, into groups of at most 2^-14 of either class.
class Ranking {
 public:
  Ranking() = default;
  explicit Ranking(std::vector<RankedOutput> outputs) : outputs_(std::move(outputs)) {}

  void add(const Ranking& other);
  /// Each distinct output once, in rising order.
  [[nodiscard]] std::vector<RankedOutput> sorted() const;

  void serialize(auto& archive) { archive(outputs_); }

 private:
  std::vector<RankedOutput> outputs_;
};

void serialize(auto& archive, RankedOutput& ranked) { archive(ranked.output, ranked.negative, ranked.positive); }

}  // namespace troupe
