// A node's model under sync averaging: it shares each step among the trainers, and applies the gradient.

#include <fmt/format.h>

#include "actors/compute/rollout_update.hpp"
#include "actors/scorer.hpp"
#include "actors/topologies/sync/sync.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

class SyncModel final : public Scorer {
 public:
  SyncModel(const ActorArgs& args, Estimator estimator) : Scorer(args, "optimizer"), estimator_(std::move(estimator)) {
    handle<Step, Averaged, LearntState, Commit>(this);
  }

  using Scorer::on;

  void on(StateCopy& copy) override {
    require(copy.state.slots.size() >= checked().slots, "a node sent a state of the wrong size");
    bounds_ = {};
    Scorer::on(copy);
  }

  void on(Step& step) {
    begin_round(step.round);
    if (step.nodes.empty()) step.nodes = std::move(step_.nodes);
    step_ = step;
    tell({Role::averager}, Reduce{step.round, step.work, step.nodes, step.slices, checked().buckets});
    Work work{
        step.round, step.work, step.next, state().weights, step.update.hyperparameters, 0, ActorId{Role::averager}};
    work.reports_buckets =
        step.nodes.size() > 1 && checked().buckets.size() > 1 && !node().device->traits().only_queues_work;
    work.estimator = estimator_;
    work.carried = carried_by(checked(), state());
    share_out(work);
  }

  void on(Averaged& averaged) {
    if (averaged.round != round()) return;
    update_began_ = context().now();
    if (estimator_) return estimate(std::move(averaged));
    if (checked().plays_rollouts()) return learn(std::move(averaged));
    if (!checked().computes_gradients)
      return apply(std::make_shared<NoUpdate>(node(), step_.update, std::move(averaged), state()));
    std::shared_ptr<PendingUpdate> update =
        node().device->make_update(node(), step_.update, std::move(averaged), state());
    // A state that is kept for a takeover cannot be overwritten, so the proof would gain nothing.
    if (!is_state_recorded()) update->allow_waiting(bounds_);
    apply(std::move(update));
  }

  // It may come before this node's own step, which another node sends.
  void on(LearntState& learnt) {
    if (learnt.round < round()) return;
    learnt_ = std::move(learnt);
    adopt_if_learnt();
  }

  void on(Roster& roster) override {
    learnt_.reset();
    Scorer::on(roster);
  }

  void on(Commit& commit) {
    if (commit.round != round() || !update_) return;
    if (!commit.apply || !update_->awaits_commit()) return end_step(commit.apply ? update_->after() : state());
    held_back_.emplace();
    update_began_ = context().now();
    release_slots();
    update_->commit();
    write_next_part(update_);
  }

 private:
  /// While a step is written in place there is no state, so messages wait.
  void receive(Envelope& envelope) override {
    if (!held_back_ || envelope.message.type() == typeid(Continuation)) return Scorer::receive(envelope);
    held_back_->push_back(std::move(envelope));
  }

  std::function<void()> remember() override {
    return [this] { bounds_ = {}; };
  }

  void end_step(ModelState next) {
    next.step = step_.work.step;
    bounds_ = update_->bounds();
    update_.reset();
    adopt(next);
    if (checked().stream && step_.work.mine.size() > 0) checked().stream->release(step_.work.samples.end);
  }

  /// These tasks run even when the run is stopping, since the step has been committed.
  void write_next_part(const std::shared_ptr<PendingUpdate>& update) {
    const std::optional<UpdateTask> task = update->next_task({});
    if (!task) {
      return end_writing(update, update->is_finite() ? TaskOutcome() : TaskOutcome{.error = damaged_state});
    }
    const auto done = [this, update] { write_next_part(update); };
    const auto failed = [this, update](const TaskOutcome& outcome) { end_writing(update, outcome); };
    const std::uint64_t step = step_.work.step;
    if (task->on_parts) {
      offload_parts(
          checked().size, step, [task, update](Range range) { task->on_parts(range); }, done, TaskKind::callback,
          failed);
    } else {
      offload({.kind = TaskKind::callback,
               .step = step,
               .work = [task, update] { task->on_one_thread(); },
               .done = done,
               .failed = failed});
    }
  }

  void end_writing(const std::shared_ptr<PendingUpdate>& update, const TaskOutcome& outcome) {
    // A takeover may have brought back an earlier state meanwhile.
    if (update == update_) {
      std::optional<Stop> stop;
      if (outcome.error) stop = failure(step_.work.step, outcome);
      writing_seconds_ = Seconds(context().now() - update_began_).count();
      end_step(stop ? state() : update->release());
      if (context().leads()) tell({Role::coordinator}, NewState{state(), stop});
      if (stop) tell({Role::node_agent}, StopRequest{*stop});
    }
    for (Envelope& envelope : std::exchange(held_back_, std::nullopt).value_or(std::vector<Envelope>()))
      deliver(envelope);
  }

  void forget_round() override {
    update_.reset();
    learning_.reset();
  }

  void learn(Averaged played) {
    learning_ = std::make_shared<RolloutUpdate>(node(), step_.update, std::move(played), state());
    if (step_.nodes[0] != context().node()) return adopt_if_learnt();
    const auto learnt = std::make_shared<LearntState>();
    offload({.step = step_.work.step,
             .work = [learnt, update = learning_, stop = context().stop_token()] { *learnt = update->learn(stop); },
             .done = unless_cancelled([this, learnt] {
               for (const NodeId peer : step_.nodes) tell(peer, Role::model, *learnt);
             })});
  }

  void adopt_if_learnt() {
    if (!learning_ || !learnt_ || learnt_->round != round()) return;
    learning_->adopt(*std::exchange(learnt_, std::nullopt));
    apply(std::exchange(learning_, nullptr));
  }

  void estimate(Averaged scores) {
    const auto gradient = std::make_shared<Averaged>(std::move(scores));
    const std::uint64_t step = step_.work.step;
    offload({.step = step,
             .work = [this, gradient, step] { estimator_->estimate(node(), step, *gradient); },
             .done = unless_cancelled([this, gradient, step] {
               const LossSums& training = gradient->training;
               if (training.has_finite_loss() || training.exception.empty()) {
                 // On any device, this state came from the host's memory, and is still there.
                 return apply(std::make_shared<HostUpdate>(node(), step_.update, *gradient, state().on_host()));
               }
               const std::string detail = fmt::format("every member failed in step {}: {}", step, training.exception);
               tell({Role::node_agent}, StopRequest{{StopReason::failed, detail, "every member", step}});
             })});
  }

  void apply(std::shared_ptr<PendingUpdate> update) {
    update_ = std::move(update);
    watch_exchange();
    run_next_task();
  }

  void run_next_task() {
    const auto task = std::make_shared<std::optional<UpdateTask>>(update_->next_task(context().stop_token()));
    if (!*task) return conclude();
    const std::uint64_t step = step_.work.step;
    const auto done = unless_cancelled([this, task] {
      if ((*task)->queues_the_step) run_ahead();
      run_next_task();
    });
    // A task keeps its update alive, since the round may be given up meanwhile.
    if ((*task)->on_parts) {
      offload_parts(checked().size, step, [task, update = update_](Range range) { (*task)->on_parts(range); }, done);
    } else if ((*task)->on_one_thread) {
      offload({.step = step, .work = [task, update = update_] { (*task)->on_one_thread(); }, .done = done});
    } else {
      offload_to_trainers({.kind = (*task)->is_polling ? TaskKind::prefetch : TaskKind::compute,
                           .step = step,
                           .work = [task, update = update_](std::uint32_t trainer) { (*task)->on_trainers(trainer); },
                           .done = done,
                           .exchange_broke = report_broken_exchange(round())});
    }
  }

  /// The trainers go on to the next gradient, from the new weights, before it is known whether those are to be kept.
  void run_ahead() {
    if (!node().device->traits().runs_ahead || step_.next.empty()) return;
    share_out({0,
               step_.next[0],
               {step_.next.begin() + 1, step_.next.end()},
               update_->after().weights,
               step_.update.hyperparameters});
  }

  /// A trainer's thread may be inside a CUDA call that waits for the sum, and then cannot see that NCCL has failed.
  void watch_exchange() {
    if (!update_ || update_->gradient().group.empty() || std::exchange(is_watching_, true)) return;
    set_timer(Seconds(0.5), [this] {
      is_watching_ = false;
      if (!update_) return;
      offload_to_trainers(
          {.on_watch_thread = true,
           .work = [group = update_->gradient().group](std::uint32_t trainer) { group[trainer]->check(); },
           .done = [this] { watch_exchange(); },
           .exchange_broke = report_broken_exchange(round())});
    });
  }

  void conclude() {
    if (update_->is_finite()) return report(std::nullopt);
    if (estimator_ && !update_->gradient().training.has_finite_loss())
      return report(NonFinite{.actor = "every member", .value = "score"});
    const auto fault = std::make_shared<NonFinite>();
    offload({.step = step_.work.step,
             .work = [update = update_, fault] { *fault = update->blame(); },
             .done = unless_cancelled([this, fault] { report(*fault); })});
  }

  void report(std::optional<NonFinite> fault) {
    const Averaged& gradient = update_->gradient();
    double slowest_trainer = 0;
    double all_trainers = 0;
    for (const Computed& part : gradient.parts) {
      slowest_trainer = std::max(slowest_trainer, part.seconds);
      all_trainers += part.seconds;
    }
    const double optimizer = Seconds(context().now() - update_began_).count() + std::exchange(writing_seconds_, 0);
    const RoundCost cost{slowest_trainer + optimizer, gradient.exchange_seconds,
                         all_trainers / static_cast<double>(std::max<std::uint64_t>(step_.work.mine.size(), 1)),
                         gradient.bytes_sent};
    tell_coordinator(StepReport{.round = round(),
                                .fault = std::move(fault),
                                .cost = cost,
                                .own_scoring = gradient.own_scoring,
                                .training = gradient.training,
                                .scoring = gradient.scoring,
                                .norms = update_->norms(),
                                .state = update_->awaits_commit() ? std::nullopt : std::optional(update_->after())});
  }

  Estimator estimator_;
  Step step_;
  std::shared_ptr<PendingUpdate> update_;
  /// A rollout's step, until the first node has learnt from it.
  std::shared_ptr<RolloutUpdate> learning_;
  std::optional<LearntState> learnt_;
  StateBounds bounds_;
  std::optional<std::vector<Envelope>> held_back_;
  Time update_began_;
  /// What the step before took after its report, which counts with the next.
  double writing_seconds_ = 0;
  bool is_watching_ = false;
};

}  // namespace

std::shared_ptr<Actor> make_sync_model(const ActorArgs& args, const Estimator& estimator) {
  return std::make_shared<SyncModel>(args, estimator);
}

}  // namespace troupe
