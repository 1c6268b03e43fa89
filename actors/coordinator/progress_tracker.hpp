#pragma once

#include <optional>

#include "actors/messages.hpp"
#include "storage/checkpoint.hpp"

namespace troupe {

/// A step that has been committed.
struct TakenStep {
  /// With `samples`, and whatever the topology knows: the fault, the rate, times and norms.
  StepEvent event{};
  LossSums training{};
  LossSums scoring{};
  DataPosition after{};
  double seconds = 0;
};

/// Steps that several models have taken side by side, and that listeners hear of from the driver.
struct TakenRound {
  std::uint64_t steps = 0;
  /// Epochs completed after it.
  std::uint64_t epoch = 0;
  std::uint64_t samples = 0;
  std::uint64_t skipped_steps = 0;
  std::uint64_t skipped_samples = 0;
  double seconds = 0;
  bool is_evaluated = false;
};

/// What has been committed, and what follows from it: the counts, the data position, the evaluations and the model.
class ProgressTracker {
 public:
  explicit ProgressTracker(const CheckedJob& checked);

  [[nodiscard]] const Progress& progress() const { return progress_; }
  [[nodiscard]] const ModelState& state() const { return state_; }

  /// What the run's checkpoints say of its job.
  [[nodiscard]] const Settings& saved_settings() const { return saved_settings_; }

  void set_saved_settings(Settings settings) { saved_settings_ = std::move(settings); }
  void set_state(ModelState state) { state_ = std::move(state); }
  /// For the update that comes so many after the next.
  [[nodiscard]] Rates rates(std::uint64_t total_steps, std::uint64_t ahead = 0) const;
  [[nodiscard]] Hyperparameters hosts_hyperparameters() const { return checked_.for_passes(progress_.changes); }
  /// Returns the event, completed.
  StepEvent record_step(TakenStep step);
  void record_round(const TakenRound& round);
  /// Evaluations are of this member from now on.
  void follow_member(const Evaluation& member, const LossSums& training, ModelState state);
  /// What the next evaluation reports: the samples that were just scored or, for a stream, its window.
  [[nodiscard]] LossSums sums_to_report(const LossSums& scored) const {
    return checked_.scores_stream() ? progress_.window : scored;
  }
  ValidationEvent record_evaluation(Scores scores);
  void record_repeats(std::uint64_t steps) { progress_.repeated_steps += steps; }
  /// A node's local data has come or gone. What is still away when an epoch ends counts as lost.
  void record_arrival(const DataShare& data) { away_.erase(data.key); }
  void record_departure(const DataShare& data);
  /// Moves on in the data without a step.
  void move_to(DataPosition position);
  /// The end of an epoch that listeners have not yet heard of.
  std::optional<EpochEvent> take_epoch();
  void record_reply(const ListenerReply& reply);
  void change(const std::string& name, double value) { progress_.changes[name] = value; }

  [[nodiscard]] bool is_evaluated() const;
  [[nodiscard]] std::optional<Stop> limit_reached() const;

  [[nodiscard]] StartEvent start_event(std::uint64_t total_steps) const;
  [[nodiscard]] Result result(const Stop& stop) const;
  /// Without what the topology saves.
  [[nodiscard]] CheckpointContents checkpoint() const;

  /// The progress without its large parts, the evaluations and the window.
  [[nodiscard]] Progress summary();
  /// Goes on from another moment of the run: a checkpoint's, or that of an earlier coordinator.
  void adopt(Progress progress);

 private:
  void make_scheduled_changes();

  const CheckedJob& checked_;
  Settings saved_settings_ = checked_.saved_settings;
  Progress progress_;
  ModelState state_;
  /// Sizes, by key.
  std::map<std::uint64_t, std::uint64_t> away_;
};

/// It calls the host's metrics, so it is not for a handler.
Scores scores_of(const CheckedJob& checked, const LossSums& scored);

}  // namespace troupe
