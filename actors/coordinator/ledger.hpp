#pragma once

#include <optional>

#include "actors/checked_job.hpp"
#include "actors/coordinator/dealer.hpp"
#include "actors/mail.hpp"

namespace troupe {

/// The coordinator's books: what has been committed, and what follows from it.
class Ledger {
 public:
  explicit Ledger(const CheckedJob& checked);

  [[nodiscard]] const Progress& progress() const { return progress_; }
  [[nodiscard]] const ModelState& state() const { return state_; }
  /// With the changes made during the run.
  [[nodiscard]] Hyperparameters hyperparameters() const;

  void begin(ModelState state) { state_ = std::move(state); }
  /// What all nodes are told about the next step, apart from their work.
  [[nodiscard]] Step next_step(std::uint64_t total_steps) const;
  /// `own` is the report of the coordinator's node, with the fault and the times of the whole cluster.
  StepEvent record_step(const Deal& deal, StepReport own, double seconds);
  /// What the next evaluation reports: the samples that were just scored or, for a stream, its window.
  [[nodiscard]] Tally tally_to_report(const Tally& scored) const {
    return checked_.scores_stream() ? progress_.window : scored;
  }
  ValidationEvent record_evaluation(Scores scores);
  void record_repeat() { ++progress_.repeated_steps; }
  /// A node's local data has come or gone. What is still away when an epoch ends counts as lost.
  void record_arrival(const Holding& data) { away_.erase(data.key); }
  void record_departure(const Holding& data);
  /// Moves on in the data without a step.
  void move_to(DataPosition position);
  /// The end of an epoch that listeners have not yet heard of.
  std::optional<EpochEvent> take_epoch();
  void record_verdict(const Verdict& verdict);
  void change(const std::string& name, double value) { progress_.changes[name] = value; }

  [[nodiscard]] bool is_evaluated() const;
  [[nodiscard]] std::optional<Stop> limit_reached() const;

  [[nodiscard]] StartEvent start_event(std::uint64_t total_steps) const;
  [[nodiscard]] Result result(const Stop& stop) const;
  [[nodiscard]] Checkpoint checkpoint() const;

 private:
  const CheckedJob& checked_;
  Progress progress_;
  ModelState state_;
  /// Sizes, by key.
  std::map<std::uint64_t, std::uint64_t> away_;
};

/// It calls the host's metrics, so it is not for a handler.
Scores scores_of(const CheckedJob& checked, const Tally& scored);

}  // namespace troupe
