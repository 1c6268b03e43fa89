#pragma once

#include "actors/actor.hpp"

namespace troupe {

/// Owns a node's copy of the state that all nodes have in common. It copies that to newcomers and has it scored; how
/// it moves on is the topology's business.
class Replica : public Actor {
 public:
  void start() override;
  virtual void on(Roster& roster);
  void on(Donate& donate);
  void on(StateCopy& copy);
  void on(KeepBest& keep);
  void on(Evaluate& evaluate);
  virtual void on(Computed& computed);
  void on(Retire& retire);

 protected:
  explicit Replica(const Casting& casting) : Actor(casting, "optimizer") {}

  [[nodiscard]] const ModelState& state() const { return state_; }
  [[nodiscard]] std::uint64_t round() const { return round_; }
  [[nodiscard]] std::uint32_t first_trainer() const { return first_trainer_; }

  void adopt(const ModelState& state);
  /// Gives up any round before it.
  void begin_round(std::uint64_t number);
  virtual void forget_round() = 0;
  /// Gives each trainer a run of the node's portions, and returns how many got one.
  std::uint32_t share_out(const Work& whole);
  [[nodiscard]] std::function<void()> unless_given_up(std::function<void()> action) const;

 private:
  void show(const ModelState& state) const;
  void finish_evaluation_part();

  ModelState state_;
  std::uint32_t first_trainer_ = 0;
  bool is_alone_ = true;
  std::uint64_t round_ = 0;
  EvaluationReport evaluation_;
  std::uint32_t awaited_ = 0;
};

}  // namespace troupe
