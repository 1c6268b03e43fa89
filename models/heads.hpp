#pragma once

#include "core/range.hpp"
#include "troupe/network.hpp"

namespace troupe {

/// One of a network's outputs, and its loss.
class Head {
 public:
  Head(Network::Value value, OutputOptions options);

  [[nodiscard]] std::size_t value() const { return value_.index; }
  [[nodiscard]] std::size_t width() const { return element_count(value_.shape); }
  [[nodiscard]] const OutputOptions& options() const { return options_; }
  [[nodiscard]] std::string description() const;
  void check(const Schema& schema) const;
  /// Only for a built-in loss.
  void check_targets(const Batch& batch) const;

  /// Returns its share of the network's summed loss, and writes the derivative by the outputs.
  double apply_loss(std::span<const float> outputs, const Batch& batch, std::span<float> gradient);
  /// Its loss's, for a network that has this head's outputs at `own` of each sample's `all`.
  [[nodiscard]] Metrics metrics(Range own, std::size_t all) const;

 private:
  Network::Value value_;
  OutputOptions options_;
  std::vector<float> losses_;
};

/// The part `own` of each sample's outputs.
std::vector<float> outputs_at(Range own, std::span<const float> outputs, std::size_t samples);

}  // namespace troupe
