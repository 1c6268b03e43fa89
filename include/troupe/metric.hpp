#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "troupe/batch.hpp"

namespace troupe {

/// Of some numbers. A counter is its `sum`.
struct Summary {
  std::uint64_t count = 0;
  double sum = 0;
  double min = std::numeric_limits<double>::infinity();
  double max = -std::numeric_limits<double>::infinity();

  void add(double value) { add({1, value, value, value}); }
  void add(const Summary& other) {
    *this = {count + other.count, sum + other.sum, std::min(min, other.min), std::max(max, other.max)};
  }
  [[nodiscard]] double mean() const { return sum / static_cast<double>(count); }
  bool operator==(const Summary&) const = default;
};

/// What a model has recorded, by name.
using Records = std::map<std::string, Summary>;

/// An output, with the weights of the negative and the positive samples that have it.
struct RankedOutput {
  float output = 0;
  float negative = 0;
  float positive = 0;
};

/// A score made of sums, so that any split of the samples gives the same value. Several threads call it at once.
class TROUPE_API Metric {
 public:
  virtual ~Metric() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual bool higher_is_better() const { return true; }
  /// How many sums it keeps. They start at zero.
  [[nodiscard]] virtual std::size_t sum_count() const { return 2; }
  /// Adds a batch to the sums. `outputs` holds the model's outputs, one sample after another.
  virtual void add(std::span<const float> outputs, const Batch& batch, std::span<double> sums) const = 0;
  [[nodiscard]] virtual double value(std::span<const double> sums) const { return sums[0] / sums[1]; }

  /// Whether the score depends on the order of all outputs. A run then calls the next two, and keeps no sums for it.
  [[nodiscard]] virtual bool needs_ranks() const { return false; }
  [[nodiscard]] virtual std::vector<RankedOutput> to_rank(std::span<const float> /*outputs*/,
                                                          const Batch& /*batch*/) const {
    return {};
  }
  /// `ranked` has each distinct output once, in rising order. Past 2^18 of them, close neighbours are joined.
  [[nodiscard]] virtual double value_of_ranks(std::span<const RankedOutput> /*ranked*/) const { return 0; }
};

using Metrics = std::vector<std::shared_ptr<const Metric>>;

/// The share of samples whose highest output is the target class. Where there are as many targets as outputs,
/// the share of outputs that are positive just when their target is above 0.5.
TROUPE_API std::shared_ptr<const Metric> accuracy();
/// The share of samples whose target class is among the `k` highest outputs. For 5, its name is "top5_accuracy".
TROUPE_API std::shared_ptr<const Metric> top_k_accuracy(std::size_t k);
/// The area under the ROC curve of logits, from their ranks. Its sums, which a run does not use, are a histogram of
/// 8,192 bins in which close logits tie.
TROUPE_API std::shared_ptr<const Metric> auc();

}  // namespace troupe
