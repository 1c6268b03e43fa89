#pragma once

#include <atomic>
#include <memory>
#include <stop_token>
#include <vector>

#include "actors/compute/node.hpp"
#include "actors/compute/work.hpp"

namespace troupe {

/// A part of an optimizer step's work. It has one of the three functions.
struct UpdateTask {
  /// For the threads to share, by ranges of the vector.
  std::function<void(Range)> on_parts{};
  std::function<void()> on_one_thread{};
  std::function<void(std::uint32_t trainer)> on_trainers{};
  /// It only looks whether the device has finished, so any other task may go first.
  bool is_polling = false;
  /// After it, the device's next work may use the new weights, though nobody knows yet whether they are finite.
  bool queues_the_step = false;
};

/// One optimizer step, from a state that it leaves alone into a new one.
class PendingUpdate {
 public:
  virtual ~PendingUpdate() = default;

  /// What to do next, once the task before has ended; nothing when the step is complete. It does no arithmetic.
  virtual std::optional<UpdateTask> next_task(const std::stop_token& stop) = 0;
  [[nodiscard]] bool needs_norms() const;
  [[nodiscard]] bool is_finite() const { return finite_; }
  /// Which of this node's trainers gave a non-finite value; the optimizer if none did.
  [[nodiscard]] NonFinite blame() const;

  [[nodiscard]] const Averaged& gradient() const { return gradient_; }
  [[nodiscard]] const ModelState& after() const { return after_; }
  [[nodiscard]] const std::map<std::string, double>& norms() const { return norms_; }

 protected:
  PendingUpdate(const Node& node, UpdateSettings settings, Averaged gradient, ModelState before);

  /// Of a gradient that is in the host's memory.
  void sum(Range range, std::span<float> into) const;
  void make_room(const std::function<Floats()>& new_vector);
  /// From the sum of squares of each block.
  void note_norms(std::span<const double> squares);

  const Node& node_;
  UpdateSettings settings_;
  Averaged gradient_;
  ModelState before_;
  ModelState after_;
  std::atomic<bool> finite_ = true;
  std::map<std::string, double> norms_;
};

/// The step of a job that does not learn.
class NoUpdate : public PendingUpdate {
 public:
  NoUpdate(const Node& node, UpdateSettings settings, Averaged scores, ModelState before)
      : PendingUpdate(node, std::move(settings), std::move(scores), std::move(before)) {
    finite_ = gradient_.training.has_finite_loss();
  }

  std::optional<UpdateTask> next_task(const std::stop_token& /*stop*/) override { return std::nullopt; }
};

/// Threads share it by ranges of the vector.
class HostUpdate : public PendingUpdate {
 public:
  HostUpdate(const Node& node, UpdateSettings settings, Averaged gradient, ModelState before);

  std::optional<UpdateTask> next_task(const std::stop_token& stop) override;
  /// All of its tasks, on this thread and any that are idle.
  void complete();

 private:
  void measure(Range range);
  void finish_measuring();
  void apply(Range range);
  void update_untrained_state();
  /// Calls `visit(index, block, scratch)` for each block that begins in the range.
  template <class Visit>
  void for_each_block(Range range, Visit visit) const;
  /// Leaves the last addition undone where it can.
  [[nodiscard]] MeanGradient addends(Range range, std::span<float> scratch) const;

  std::shared_ptr<const Rule> rule_;
  double scale_;
  std::vector<double> policy_scales_;
  std::vector<double> squares_;
  enum class Next : std::uint8_t { measure, apply, untrained_state, nothing } next_ = Next::measure;
};

/// A step that a member or a replica takes by itself, on the calling thread, from what one trainer has computed.
/// `state` moves on unless the step has a fault, which names the trainer or the optimizer.
LocalStep step_alone(const Node& node, Computed computed, const UpdateSettings& settings, LocalState& state,
                     const std::stop_token& stop = {});

/// Brings a trainer's terms from the device into the host's memory. It waits.
void download(const Node& node, Computed& computed);

}  // namespace troupe
