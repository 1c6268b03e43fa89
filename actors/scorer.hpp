#pragma once

#include "actors/actor.hpp"

namespace troupe {

/// Stands in for the replica where the weights are trained elsewhere: it makes the run's first state, and has the
/// node's trainers score the weights that it is given.
class Scorer : public Actor {
 public:
  void start() override;
  void on(Roster& roster);
  virtual void on(Evaluate& evaluate);
  void on(Computed& computed);
  void on(Retire& /*retire*/) { retire_after({}); }

 protected:
  explicit Scorer(const Casting& casting) : Actor(casting, "model") {}

  [[nodiscard]] std::uint32_t first_trainer() const { return first_trainer_; }
  [[nodiscard]] const ModelState& state() const { return state_; }
  /// They become the node's latest and best weights.
  void adopt(ModelState state);
  virtual void begin_with(const ModelState& /*first*/) {}

 private:
  void report_if_done();

  std::uint32_t first_trainer_ = 0;
  ModelState state_;
  EvaluationReport evaluation_;
  std::uint32_t awaited_trainers_ = 0;
};

}  // namespace troupe
