#pragma once

#include <limits>
#include <memory>
#include <span>

#include "models/formulas.hpp"
#include "troupe/model.hpp"
#include "troupe/optimizer.hpp"

namespace troupe {

/// A vector before and after a step. `after` may be `before`, and that of the weights may be the gradient.
struct Change {
  const float* before = nullptr;
  float* after = nullptr;
};

/// Element i of a step's gradient is (left[i] + right[i]) * scale, kept within the bound. Rules work that out as they
/// go, so that all of a step's memory streams at once.
struct MeanGradient {
  const float* left = nullptr;
  /// Null if there is nothing to add.
  const float* right = nullptr;
  std::size_t size = 0;
  float scale = 1;
  float bound = std::numeric_limits<float>::max();
};

/// A run of one tensor's elements in an optimizer step.
struct RuleStep {
  const Tensor& tensor;
  MeanGradient gradient;
  Change weights;
  std::span<const Change> slots;
  double lr;
  double weight_decay;
  std::uint64_t count;
};

/// An optimizer's arithmetic.
class Rule {
 public:
  virtual ~Rule() = default;

  [[nodiscard]] virtual std::size_t slot_count() const = 0;
  [[nodiscard]] virtual bool needs_whole_tensors() const { return false; }
  /// Returns whether the gradient and all that it wrote are finite.
  [[nodiscard]] virtual bool apply(const RuleStep& step) const = 0;
  /// Without the rate and the decay.
  [[nodiscard]] virtual Settings settings() const = 0;
};

/// A rule that is a formula on single elements, and so also runs on a GPU.
class BuiltInRule : public Rule {
 public:
  /// `count` is 1 for the first update.
  [[nodiscard]] virtual formula::Step formula(double lr, double weight_decay, std::uint64_t count) const = 0;
  [[nodiscard]] bool apply(const RuleStep& step) const final;
};

/// Throws InputError if a setting is out of range.
std::unique_ptr<const Rule> make_rule(const Optimizer& optimizer);

}  // namespace troupe
