#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "actors/mail.hpp"
#include "actors/node.hpp"

namespace troupe {

/// One optimizer step, from a state that it leaves alone into a new one.
class PendingUpdate {
 public:
  [[nodiscard]] bool needs_norms() const;
  [[nodiscard]] bool is_finite() const { return finite_; }
  /// Which of this node's trainers gave a non-finite value; the optimizer if none did.
  [[nodiscard]] NonFinite blame() const;

  [[nodiscard]] const Averaged& gradient() const { return gradient_; }
  [[nodiscard]] const ModelState& after() const { return after_; }
  [[nodiscard]] const std::map<std::string, double>& norms() const { return norms_; }

 protected:
  PendingUpdate(const Node& node, Step step, Averaged gradient, ModelState before);

  /// Of a gradient that is in the host's memory.
  void sum(Range range, std::span<float> into) const;
  void make_room(const std::function<Floats()>& new_vector);
  /// From the sum of squares of each block.
  void note_norms(std::span<const double> squares);

  const Node& node_;
  Step step_;
  Averaged gradient_;
  ModelState before_;
  ModelState after_;
  std::atomic<bool> finite_ = true;

 private:
  std::map<std::string, double> norms_;
};

/// The step of a job that does not learn.
class NoUpdate : public PendingUpdate {
 public:
  NoUpdate(const Node& node, Step step, Averaged scores, ModelState before)
      : PendingUpdate(node, std::move(step), std::move(scores), std::move(before)) {
    finite_ = gradient_.training.has_finite_loss();
  }
};

/// Threads share it by ranges of the vector.
class HostUpdate : public PendingUpdate {
 public:
  HostUpdate(const Node& node, Step step, Averaged gradient, ModelState before);

  void measure(Range range);
  /// After `measure` has covered the vector, if it is needed.
  void finish_measuring();
  void apply(Range range);
  /// After `apply` has covered the vector.
  void update_untrained_state();
  /// All of the above, on one thread.
  void complete();

 private:
  /// Calls `visit(index, block, scratch)` for each block that begins in the range.
  template <class Visit>
  void for_each_block(Range range, Visit visit) const;
  /// Leaves the last addition undone where it can.
  [[nodiscard]] MeanGradient addends(Range range, std::span<float> scratch) const;

  std::shared_ptr<const Rule> rule_;
  double scale_;
  std::vector<double> policy_scales_;
  std::vector<double> squares_;
};

/// Each of the node's cards applies all of it, to its own copy.
class CardUpdate : public PendingUpdate {
 public:
  CardUpdate(const Node& node, Step step, Averaged gradient, ModelState before);

  /// Whether the gradient is in the host's memory. If so, `add_up` must cover it first.
  [[nodiscard]] bool is_staged() const { return !staged_.empty(); }
  void add_up(Range range) const { sum(range, range.of(staged_.span())); }
  void begin(std::uint32_t card);
  /// Waits for the card. Throws ExchangeError if its gradient cannot be trusted.
  void finish(std::uint32_t card, const std::stop_token& stop);

 private:
  CardStep on_cards_;
  Floats staged_;
};

/// A step that a member or a replica takes by itself, on the calling thread, from what one trainer has computed.
/// `state` moves on unless the step has a fault, which names the trainer or the optimizer.
LegStep step_alone(const Node& node, Computed computed, const Step& step, MemberState& state);

/// Brings a trainer's terms from its card into the host's memory. It waits.
void download(const Node& node, Computed& computed);

}  // namespace troupe
