#pragma once

#include "core/range.hpp"
#include "troupe/network.hpp"

namespace troupe {

class BuiltInLoss;

/// One of a network's outputs, and its loss.
class Head {
 public:
  /// `usual` is where the network has its classes, if it knows.
  Head(Network::Value value, OutputOptions options, ClassAxis usual);

  [[nodiscard]] std::size_t value() const { return value_.index; }
  [[nodiscard]] std::size_t width() const { return element_count(value_.shape); }
  [[nodiscard]] const OutputOptions& options() const { return options_; }
  [[nodiscard]] std::string description() const;
  [[nodiscard]] const Shape& shape() const { return value_.shape; }
  /// Only for a cross entropy.
  [[nodiscard]] const std::optional<ClassOutputs>& classes() const { return classes_; }
  void check(const Shape& output, const Schema& schema) const;
  /// Null for a host's loss.
  [[nodiscard]] const BuiltInLoss* built_in() const { return built_in_; }
  /// Throws InputError if a built-in loss's targets are out of range.
  void check_targets(const Batch& batch) const;

  /// Through `Loss::compute`: writes each sample's share of the network's loss, and its derivative by the outputs.
  void apply_loss(std::span<const float> outputs, const Batch& batch, std::span<double> losses,
                  std::span<float> gradient) const;
  /// The sum of those shares.
  [[nodiscard]] double summed_loss(std::span<const float> outputs, const Batch& batch, std::span<float> gradient) const;
  /// Its loss's, for a network that has this head's outputs at `own` of each sample's `all`.
  [[nodiscard]] Metrics metrics(Range own, std::size_t all) const;

 private:
  Network::Value value_;
  OutputOptions options_;
  const BuiltInLoss* built_in_;
  std::optional<ClassOutputs> classes_;
  /// Room for `Loss::compute`. A head is used by one thread.
  mutable std::vector<float> losses_;
};

/// The part `own` of each sample's outputs.
std::vector<float> outputs_at(Range own, std::span<const float> outputs, std::size_t samples);

}  // namespace troupe
