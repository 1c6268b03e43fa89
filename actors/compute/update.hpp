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

/// One optimizer step. Until it is committed it leaves the old state alone, so that it can be given up. It either
/// writes a new state beside the old one, or proves that the step will be finite and waits for `commit`.
class PendingUpdate {
 public:
  virtual ~PendingUpdate() = default;

  /// What to do next, once the task before has ended; nothing when the step is complete. It does no arithmetic.
  virtual std::optional<UpdateTask> next_task(const std::stop_token& stop) = 0;
  /// Before the first task, lets it wait for `commit` if it can. The bounds are on the old state.
  virtual void allow_waiting(const StateBounds& /*bounds*/) {}
  /// After the last task, whether it has only proved the step finite.
  [[nodiscard]] virtual bool awaits_commit() const { return false; }
  /// Gives a waiting update further tasks, which cannot be given up. They write the weights over this node's gradient,
  /// and the optimizer's vectors over the old ones, unless someone else still holds those.
  virtual void commit() {}
  /// After those tasks, gives up the new state and all other buffers, so that a task's handle to this holds none back.
  ModelState release();
  /// On the new state, if they were proved.
  [[nodiscard]] const StateBounds& bounds() const { return bounds_; }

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
  StateBounds bounds_;
};

/// Why a step that was proved finite was not, as when a checkpoint has a negative sum of squares.
constexpr const char* damaged_state = "the optimizer's state or the running statistics are damaged";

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
  void allow_waiting(const StateBounds& bounds) override;
  [[nodiscard]] bool awaits_commit() const override { return next_ == Next::commit; }
  void commit() override;
  /// All of its tasks, on this thread and any that are idle.
  void complete();

 private:
  void measure(Range range);
  void finish_measuring();
  [[nodiscard]] bool prove_finite();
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
  /// Set if it may wait for the commit.
  std::optional<StateBounds> bounds_before_;
  /// The largest magnitudes in each block. The state's are measured only when its bounds are loose.
  std::vector<float> largest_gradients_;
  std::vector<float> largest_in_state_;
  enum class Next : std::uint8_t { measure, decide, commit, apply, untrained_state, nothing } next_ = Next::measure;
};

/// A step that a member or a replica takes by itself, on the calling thread, from what one trainer has computed.
/// `state` moves on unless the step has a fault, which names the trainer or the optimizer. A caller that keeps
/// `bounds` on the state from step to step gives up the gradient's buffer, and lets the step be taken in place.
LocalStep step_alone(const Node& node, Computed computed, const UpdateSettings& settings, LocalState& state,
                     StateBounds* bounds = nullptr, const std::stop_token& stop = {});

/// Brings a trainer's terms from the device into the host's memory. It waits.
void download(const Node& node, Computed& computed);

}  // namespace troupe
