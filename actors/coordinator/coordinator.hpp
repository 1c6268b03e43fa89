#pragma once

#include <deque>

#include "actors/actor.hpp"
#include "actors/coordinator/audience.hpp"
#include "actors/coordinator/doorkeeper.hpp"
#include "actors/coordinator/ledger.hpp"

namespace troupe {

/// The course of a run, whatever the topology: assembling, evaluating, listeners, saving and the end. After each
/// message, it works out the one thing to do next. Functions that do such a thing return whether there may be another.
class Coordinator : public Actor {
 public:
  void on(Hello& hello);
  void on(Ready& ready);
  void on(LostPeer& lost);
  void on(LeaveRequest& request);
  void on(Supply& supply);
  void on(StopRequest& request);
  void on(PauseRequest& request) { paused_ = request.paused; }
  void on(SetRequest& request) { ledger_.change(request.name, requested_changes_[request.name] = request.value); }
  void on(EvaluationReport& report);
  void on(Verdict& verdict);
  void on(Watch& watch);

 protected:
  /// What must hold before the next thing can be done.
  enum class Goal : std::uint8_t {
    /// Nothing is half done, and listeners have heard of all steps.
    steady,
    /// The ledger and all nodes have the latest weights.
    state,
    /// The next save, or the model's file, can be written.
    checkpoint,
    model,
  };
  enum class Purpose : std::uint8_t { validation, test, comparison };

  explicit Coordinator(const Casting& casting);

  // What a topology supplies.

  /// Calls `dispatch` as the most derived class.
  virtual void handle(Envelope& envelope) = 0;
  virtual bool train() = 0;
  /// While it is, nothing else happens: not even a change of membership.
  [[nodiscard]] virtual bool is_in_a_step() const { return false; }
  /// A node that had work is lost, or else the run is aborted.
  virtual void give_up_step(bool /*will_repeat*/) {}
  [[nodiscard]] virtual bool has_reached(Goal goal) const = 0;
  virtual bool work_towards(Goal goal) = 0;
  virtual void keep_best() = 0;
  virtual void before_last_evaluation() {}
  virtual Checkpoint take_checkpoint() = 0;
  [[nodiscard]] virtual SavedTables models_tables() const { return {}; }
  virtual void stop_member(std::uint32_t /*member*/, const Stop& /*why*/) {}
  /// The latest weights' validation scores, if they need not be computed.
  [[nodiscard]] virtual std::optional<Scores> known_scores() const { return std::nullopt; }
  /// What the latest or the best weights are scored with, beside the run's own changes.
  [[nodiscard]] virtual Hyperparameters own_settings(bool /*of_best*/) const { return {}; }
  [[nodiscard]] virtual std::vector<Standing> leaderboard() const { return {}; }
  virtual void before_the_end() {}
  /// Whether a run that has been aborted should get a moment in which to reach `Goal::state`.
  [[nodiscard]] virtual bool has_last_work() const { return false; }
  virtual void complete(Result& /*result*/) const {}
  virtual void after_saving(const SavedTables& /*tables*/, std::uint64_t /*step*/, bool /*is_model*/) {}

  // What it can use.

  [[nodiscard]] Ledger& ledger() { return ledger_; }
  [[nodiscard]] const Ledger& ledger() const { return ledger_; }
  [[nodiscard]] Dealer& dealer() { return dealer_; }
  [[nodiscard]] Doorkeeper& doorkeeper() { return doorkeeper_; }
  [[nodiscard]] Membership& members() { return doorkeeper_.membership(); }
  [[nodiscard]] const Membership& members() const { return doorkeeper_.membership(); }
  [[nodiscard]] Membership::Entry& from() { return *members().find(sender()); }
  [[nodiscard]] const Save& next_save() const { return saves_.front(); }
  [[nodiscard]] bool is_aborted() const { return aborted_; }
  [[nodiscard]] const std::optional<Stop>& stopping() const { return stop_; }
  [[nodiscard]] bool has_announced_the_start() const { return phase_ > Phase::gathering; }
  [[nodiscard]] bool has_announced_the_end() const { return phase_ > Phase::training; }
  [[nodiscard]] bool is_ending() const { return aborted_ || phase_ > Phase::training; }
  [[nodiscard]] std::optional<std::uint64_t> compared_at() const { return compared_at_; }
  /// Numbers that are never used again, not even by a later coordinator.
  std::uint64_t new_number() { return ++last_number_; }

  void begin_with(ModelState state);
  void advance();
  void wake_after(Seconds wait);
  void broadcast(Role role, const WireMessage& message);
  bool announce(Event event);
  /// For a step that an earlier coordinator took. Only deciding listeners hear it.
  bool announce_again(const StepEvent& event);
  bool evaluate(Purpose purpose);

  /// Not once the run has been asked to end, or can no longer end well.
  [[nodiscard]] bool may_go_back() const { return !is_ending() && !was_asked_to_stop_ && may_save_; }
  /// Returns to an earlier moment of the run. Listeners hear the start again, as after a resume.
  void go_back_to(Progress earlier);

  /// Whether streams have kept so many samples waiting for long enough, though they are less than a batch.
  bool is_overdue(std::uint64_t waiting);
  /// For when nothing is left of the epoch, because the rest was on nodes that have gone.
  bool skip_rest_of_epoch();
  /// The time spent on training since the last call.
  double take_training_seconds();
  [[nodiscard]] double elapsed_seconds() const { return Seconds(stage().now() - began_at_).count(); }

  /// Runs on the storage thread, and holds up the end of the run. A failure fails it.
  void write(std::string what, std::function<void()> work, std::function<void()> done);
  /// Whether a checkpoint that a listener asked for in a validation has yet to be written.
  [[nodiscard]] bool is_saving_a_validation() const { return validation_writes_ > 0; }
  void forbid_saving() { may_save_ = false; }
  bool fail(std::string detail);
  /// The first reason stands, unless a graver one follows.
  void stop(const Stop& why);

 private:
  enum class Phase : std::uint8_t { gathering, training, telling_deciders, telling_watchers, over };

  struct Scoring {
    std::uint64_t round = 0;
    Purpose purpose = Purpose::validation;
    Deal deal{};
    /// By rank.
    std::map<std::uint32_t, EvaluationReport> reports{};
  };

  void receive(Envelope& envelope) final;
  bool act();
  bool wait_for_nodes();
  bool begin_training();
  void restore_listeners_and_changes();
  [[nodiscard]] std::optional<Stop> limit_reached() const;
  void finish_evaluation();
  bool announce_evaluation(Scores scores);
  void follow(Verdict& verdict);
  bool save();
  bool save_model();
  [[nodiscard]] Result result() const;
  bool wind_up();

  Ledger ledger_;
  Doorkeeper doorkeeper_;
  Dealer dealer_;
  Audience audience_;
  Phase phase_ = Phase::gathering;
  bool has_state_ = false;
  bool must_start_again_ = false;
  bool paused_ = false;
  /// What the host and watching listeners have set since the last checkpoint. Nobody would set it a second time.
  Hyperparameters requested_changes_;
  std::optional<Time> short_since_;
  bool was_short_ = false;
  Time remind_at_;

  std::uint64_t last_number_;
  std::optional<Scoring> scoring_;
  Time began_at_;
  std::optional<Time> training_since_;
  std::optional<Time> batch_deadline_;
  std::optional<std::uint64_t> compared_at_;

  std::deque<Save> saves_;
  std::size_t writes_ = 0;
  std::size_t validation_writes_ = 0;
  bool may_save_ = true;
  bool has_saved_model_ = false;

  std::optional<Stop> stop_;
  bool was_asked_to_stop_ = false;
  bool aborted_ = false;
  std::optional<Scores> test_;
  std::uint64_t dropped_events_ = 0;
};

}  // namespace troupe
