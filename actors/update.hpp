#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "actors/mail.hpp"
#include "actors/node.hpp"

namespace troupe {

/// The flat vector, cut into pieces that lie within one tensor and fit a core's nearest cache. The cuts follow
/// from the model alone, so it does not matter which thread takes which.
struct Block {
  std::size_t tensor = 0;
  Range range{};
};

std::vector<Block> blocks_of(const CheckedJob& checked);

/// One optimizer step, from a state that it leaves alone into a new one. Threads share it by ranges of the vector.
class PendingUpdate {
 public:
  PendingUpdate(const Node& node, std::span<const Block> blocks, Step step, Averaged gradient, ModelState before);

  [[nodiscard]] bool needs_norms() const;
  void measure(Range range);
  /// After `measure` has covered the vector, if it is needed.
  void finish_measuring();
  void apply(Range range);
  /// After `apply` has covered the vector.
  void update_untrained_state();

  [[nodiscard]] bool is_finite() const { return finite_; }
  /// Which of this node's trainers gave a non-finite value; the optimizer if none did.
  [[nodiscard]] NonFinite blame() const;

  [[nodiscard]] const Averaged& gradient() const { return gradient_; }
  [[nodiscard]] const ModelState& after() const { return after_; }
  [[nodiscard]] const std::map<std::string, double>& norms() const { return norms_; }

 private:
  /// Calls `visit(index, block, scratch)` for each block that begins in the range.
  template <class Visit>
  void for_each_block(Range range, Visit visit) const;
  void sum(Range range, std::span<float> into) const;
  /// Leaves the last addition undone where it can.
  [[nodiscard]] MeanGradient addends(Range range, std::span<float> scratch) const;

  const Node& node_;
  std::span<const Block> blocks_;
  Step step_;
  Averaged gradient_;
  ModelState before_;
  ModelState after_;
  double scale_;
  std::vector<double> squares_;
  std::map<std::string, double> norms_;
  std::atomic<bool> finite_;
};

}  // namespace troupe
