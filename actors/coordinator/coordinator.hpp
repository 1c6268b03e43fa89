#pragma once

#include <algorithm>
#include <deque>

#include "actors/coordinator/driver.hpp"
#include "actors/coordinator/listener_hub.hpp"
#include "actors/coordinator/membership.hpp"
#include "actors/coordinator/partitioner.hpp"
#include "actors/coordinator/quorum.hpp"
#include "actors/runtime/actor.hpp"
#include "troupe/error.hpp"

namespace troupe {

class Coordinator;
using MakeDriver = std::function<std::unique_ptr<Driver>(Coordinator&)>;

/// Thrown by a driver's task when the model can no longer be settled. See `Coordinator::give_up`.
struct Unrecoverable : Error {
  explicit Unrecoverable(const std::string& detail, bool is_bad_input = false)
      : Error(detail), bad_input(is_bad_input) {}

  bool bad_input;
};

template <class Body>
struct Reply {
  NodeId node = 0;
  Body body{};
};

/// The course of a run, whatever the topology: membership, commits, listeners, evaluation, saving and the end.
/// It is one coroutine, `run`, which goes on as far as it can after each message.
class Coordinator final : public Actor {
 public:
  /// With a record, it goes on from an earlier leader.
  Coordinator(const ActorArgs& args, const MakeDriver& make_driver, const HeldRecord* held,
              std::shared_ptr<Lease> lease);

  void on(NewState& news);
  void on(Hello& hello);
  void on(Ready& ready);
  void on(LostPeer& lost);
  void on(LeaveRequest& request);
  void on(StreamGrew& stream);
  void on(StopRequest& request);
  void on(PauseRequest& request);
  void on(SetRequest& request);
  void on(EvaluationReport& report) { accept(std::move(report)); }
  void on(ListenerReply& reply);
  void on(Watch& watch);
  void on(Acknowledgement& answer);
  void on(GiveWay& request);

  // The rest is for the driver.

  using Actor::checked, Actor::context, Actor::handle, Actor::job, Actor::node, Actor::sender;
  [[nodiscard]] ProgressTracker& tracker() { return tracker_; }
  [[nodiscard]] const Progress& progress() const { return tracker_.progress(); }
  [[nodiscard]] Partitioner& partitioner() { return partitioner_; }
  [[nodiscard]] NodeList& nodes() { return membership_.nodes(); }
  [[nodiscard]] NodeHistory& history() { return membership_.history(); }

  // Asking the nodes

  /// Numbers that are never used again, not even by a later coordinator.
  std::uint64_t new_number() { return ++last_number_; }
  /// The number of the requests that are being made. It changes when they have been answered or cancelled.
  [[nodiscard]] std::uint64_t round() const { return round_; }
  void broadcast(Role role, const std::any& message);

  template <class Request>
  void ask(NodeId to_node, ActorId to, Request request) {
    request.round = round_;
    ++awaited_;
    context().tell(to_node, to, std::move(request));
  }

  /// For the handler of a reply. This is where those to a cancelled request are dropped.
  template <class Body>
  void accept(Body body) {
    if (body.round == round_) replies_.push_back({sender(), std::move(body)});
  }

  /// Waits for a reply to each request. The leader's own comes first, and then the others by rank.
  template <class Body>
  Task<std::vector<Reply<Body>>> replies() {
    co_await until([&] { return replies_.size() >= awaited_; });
    std::vector<Reply<Body>> all;
    for (Envelope& reply : take_replies()) all.push_back({reply.from, std::any_cast<Body>(std::move(reply.message))});
    co_return all;
  }

  // Waiting

  /// Waits for any message or timer. The task is cancelled instead if a node wants to join or leave.
  Task<> next_message();
  /// Makes sure that there is a message by then.
  void wake_after(Seconds wait);
  /// Runs the host's code on a thread. `work` must own what it uses, since the task may be cancelled meanwhile.
  Task<> compute(std::string actor, std::function<void()> work);
  /// Takes in any change of membership. A driver needs it only to settle a run that is ending.
  Task<> assemble();
  /// Destroys the task in progress when it next waits. The coordinator then assembles the nodes, and goes on.
  void cancel() { is_cancelled_ = true; }
  /// The same, unless the requests that are being made have been answered by then.
  void cancel_after(Seconds wait);

  // Training

  /// Records the step, and has listeners hear of it, once the driver's task has ended.
  void commit(TakenStep step) { committed_.push_back(std::move(step)); }
  /// Lets go of the state, so that the model's actor can overwrite it. Nothing goes on until that has sent NewState.
  void await_new_state();
  /// Notes a node's times, and merges them into the cluster's.
  void add_cost(NodeId from, const RoundCost& cost, std::optional<RoundCost>& cluster);
  /// A step with the times of a round, of which it is one of `steps`.
  [[nodiscard]] TakenStep timed_step(const RoundCost& cost, double seconds, std::uint64_t steps);
  /// The time spent on training since the last call.
  double take_training_seconds();
  [[nodiscard]] double elapsed_seconds() const { return Seconds(context().now() - began_at_).count(); }
  /// Whether streams have kept so many samples waiting for long enough, though they are less than a batch.
  bool is_overdue(std::uint64_t waiting);
  /// For when nothing is left of the epoch, because the rest was on nodes that have gone.
  void skip_rest_of_epoch();
  void warn_of_spare_trainers();
  /// Not once the run has been asked to end, or can no longer end well.
  [[nodiscard]] bool may_go_back() const { return !is_ending() && !was_asked_to_stop_ && may_save_; }
  /// Returns to an earlier moment of the run. Listeners hear the start again, as after a resume.
  void go_back_to(Progress earlier);

  // Takeover

  /// Whether the nodes hold records that say where the run now stands. Until then, a successor may need older state.
  /// A run that is ending gives no more records.
  [[nodiscard]] bool is_replicated() const {
    return quorum_.committed() == quorum_.index() || is_ending() || has_begun_last_evaluation();
  }

  // Saving

  [[nodiscard]] const Save& next_save() const { return saves_.front(); }
  /// What the next checkpoint holds, apart from the snapshot.
  [[nodiscard]] CheckpointContents checkpoint() const;
  /// Runs on the storage thread, and holds up the end of the run. A failure fails it.
  void write(std::string what, std::function<void()> work, std::function<void()> done);
  /// Whether a checkpoint that a listener asked for in a validation has yet to be written.
  [[nodiscard]] bool is_saving_a_validation() const { return validation_writes_ > 0; }

  // Stopping

  /// The first reason stands, unless a graver one follows. A failure or a cancellation aborts the run.
  void stop(const Stop& why);
  void fail(std::string detail) { stop({.reason = StopReason::failed, .detail = std::move(detail)}); }
  /// Fails the run, which ends with the weights that were last settled and saves no more checkpoints.
  void give_up(const Stop& why);
  [[nodiscard]] const std::optional<Stop>& stopping() const { return stop_; }
  [[nodiscard]] bool wants_training() const { return !is_paused_ && !stop_; }
  [[nodiscard]] bool is_aborted() const { return is_aborted_; }
  /// The evaluation that only a run which ends here makes has begun.
  [[nodiscard]] bool has_begun_last_evaluation() const { return before_last_evaluation_.has_value(); }
  [[nodiscard]] bool has_announced_the_end() const { return phase_ > Phase::training; }
  [[nodiscard]] bool is_ending() const { return is_aborted_ || has_announced_the_end(); }

 private:
  enum class Phase : std::uint8_t { gathering, training, telling_deciders, telling_watchers, over };

  void receive(Envelope& envelope) override;
  std::vector<Envelope> take_replies();
  [[nodiscard]] Task<> any_message() const;

  Task<> run();
  Task<> attempt(Task<> task);
  Task<> go_on();
  Task<Snapshot> settle(Need need);
  void wait_for_nodes();
  void begin_training();
  void restore_listeners_and_changes();
  [[nodiscard]] std::optional<Stop> limit_reached() const;

  Task<> validate(bool is_last);
  Task<> test();
  Task<LossSums> evaluate(const WorkPlan& plan, bool best_weights, Hyperparameters settings);
  Task<Scores> scores(const CheckedJob& scored, LossSums sums);

  bool has_event();
  Task<> announce_all();
  void follow(ListenerReply& reply);

  Task<> save_checkpoint();
  Task<> save_model();
  Task<> finish();
  Task<> end();
  [[nodiscard]] Result result() const;
  void tell_everyone(const Result& ended);

  void inherit(const HeldRecord& held);
  Task<> wait_for_earlier_nodes();
  [[nodiscard]] const std::set<NodeId>& wanted_voters() const;
  /// Sends a record if anything has changed. Returns whether the run may go on before more nodes have answered.
  bool replicate();
  void send_record(bool has_new_voters);
  void ping();
  void ping_later();
  void tell_watchers_what_is_committed();
  /// Before the run's outputs are written.
  Task<> confirm_the_lead();
  bool still_leads();
  void step_down(SteppedDown news);

  ProgressTracker tracker_;
  Membership membership_;
  Partitioner partitioner_;
  ListenerHub listeners_;
  Phase phase_ = Phase::gathering;
  bool has_state_ = false;
  bool is_state_due_ = false;
  bool must_start_again_ = false;
  bool is_paused_ = false;
  /// What the host and watching listeners have set since the last checkpoint. Nobody would set it a second time.
  Hyperparameters requested_changes_;
  std::optional<Time> short_since_;
  bool was_short_ = false;
  Time remind_at_;

  std::uint64_t messages_ = 0;
  bool is_cancelled_ = false;
  std::uint64_t last_number_;
  std::uint64_t round_ = new_number();
  std::size_t awaited_ = 0;
  std::vector<Envelope> replies_;

  std::deque<TakenStep> committed_;
  std::optional<Announcement> next_event_;
  Time began_at_;
  std::optional<Time> training_since_;
  std::optional<Time> batch_deadline_;
  /// The step at which the nodes last compared their weights.
  std::optional<std::uint64_t> compared_at_;

  std::deque<Save> saves_;
  /// A longer run would not have made the last evaluation, so checkpoints must not know of it.
  std::optional<CheckpointContents> before_last_evaluation_;
  std::size_t writes_ = 0;
  std::size_t validation_writes_ = 0;
  bool may_save_ = true;
  bool has_saved_model_ = false;

  std::optional<Stop> stop_;
  bool was_asked_to_stop_ = false;
  bool is_aborted_ = false;
  bool has_given_up_ = false;
  bool has_finished_ = false;
  std::optional<Scores> test_;
  std::uint64_t dropped_events_ = 0;

  std::shared_ptr<Lease> lease_;
  Quorum quorum_;
  std::set<NodeId> only_leader_{context().node()};
  bool is_successor_ = false;
  bool is_record_stale_ = false;
  Time next_ping_at_ = Time::max();
  std::uint64_t generations_first_record_ = 0;
  /// Of the last record: its generation, and the step of its last evaluation.
  std::uint64_t recorded_generation_ = 0;
  std::optional<std::uint64_t> recorded_evaluation_;

  std::unique_ptr<Driver> driver_;
  coroutine::Fiber fiber_{run()};
};

}  // namespace troupe
