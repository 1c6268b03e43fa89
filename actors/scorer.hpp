#pragma once

#include "actors/messages.hpp"
#include "actors/runtime/actor.hpp"

namespace troupe {

/// Holds a node's copy of the model: it makes the first state, copies the state to nodes that join, and has it scored.
/// A topology derives its `Role::model` actor from it, and adds how the state moves on.
class Scorer : public Actor {
 public:
  void start() override;
  virtual void on(Roster& roster);
  virtual void on(SendState& request);
  virtual void on(StateCopy& copy);
  virtual void on(Evaluate& evaluate);
  virtual void on(Computed& computed);
  void on(KeepBest& keep);
  void on(Record& record);
  void on(Retire& retire);

 protected:
  /// `work_to` is the role that takes each trainer's Work.
  Scorer(const ActorArgs& args, std::string name, Role work_to = Role::trainer);

  [[nodiscard]] const ModelState& state() const { return state_; }
  [[nodiscard]] std::uint64_t round() const { return round_; }
  /// The number in the cluster of this node's first trainer.
  [[nodiscard]] std::uint32_t first_trainer() const { return first_trainer_; }

  /// On the leader, with the state that the run starts from.
  virtual void begin_with(const ModelState& first) { adopt(first); }
  /// Makes it the node's state, which the host's snapshots then show.
  void adopt(const ModelState& state);
  /// Whether a record holds the state, for a takeover.
  [[nodiscard]] bool is_state_recorded() const { return is_state_recorded_; }
  /// Lets go of the optimizer's vectors, so that a step can overwrite them. `adopt` must follow.
  void release_slots() { state_.slots.clear(); }
  /// Cancels any round before it.
  void begin_round(std::uint64_t number);
  virtual void forget_round() {}
  /// A function that brings back what the actor keeps between rounds, beside the state, as it is now.
  virtual std::function<void()> remember() {
    return [] {};
  }
  [[nodiscard]] std::function<void()> unless_cancelled(std::function<void()> action) const;
  /// Gives each trainer a run of the node's portions, and returns how many got one.
  std::uint32_t share_out(const Work& whole);

 private:
  void publish(const ModelState& state) const;
  void finish_evaluation_part();

  std::string name_;
  Role work_to_;
  ModelState state_;
  std::uint32_t first_trainer_ = 0;
  bool is_alone_ = true;
  bool is_state_recorded_ = false;
  std::uint64_t round_ = 0;
  EvaluationReport evaluation_;
  std::uint32_t awaited_ = 0;
};

}  // namespace troupe
