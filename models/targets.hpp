#pragma once

#include <span>

#include "troupe/batch.hpp"

namespace troupe {

/// A column of targets as numbers, whether it is dense or integer, with the samples' weights.
class Targets {
 public:
  explicit Targets(const Batch& batch, std::string_view name = "target")
      : samples_(batch.size()), weights_(batch.sample_weights()) {
    const Column* column = batch.find(name);
    if (column != nullptr && column->type == ColumnType::integer) {
      integers_ = batch.integers(name);
    } else {
      dense_ = batch.dense(name);
    }
  }

  [[nodiscard]] std::size_t size() const { return integers_.size() + dense_.size(); }
  double operator[](std::size_t i) const { return dense_.empty() ? static_cast<double>(integers_[i]) : dense_[i]; }
  /// Of the sample that target `i` belongs to.
  [[nodiscard]] double weight(std::size_t i) const { return weights_.empty() ? 1 : weights_[i / (size() / samples_)]; }

 private:
  std::size_t samples_;
  std::span<const float> weights_;
  std::span<const std::int64_t> integers_;
  std::span<const float> dense_;
};

}  // namespace troupe
