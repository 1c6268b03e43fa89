// The replica of sync averaging: it shares each step among the trainers, and applies the gradient.

#include <algorithm>

#include "actors/cast.hpp"
#include "actors/population/evolution.hpp"
#include "actors/replica.hpp"
#include "actors/update.hpp"

namespace troupe {
namespace {

class SyncReplica final : public Replica {
 public:
  explicit SyncReplica(const Casting& casting) : Replica(casting) {}

  using Replica::on;

  void on(Step& step) {
    begin_round(step.round);
    step_ = step;
    tell({Role::averager}, step);
    Work work{step.round, step.work, step.next, state().weights, step.hyperparameters, 0, ActorId{Role::averager}};
    work.reports_buckets =
        step.nodes.size() > 1 && checked().buckets.size() > 1 && !node().device->traits().only_queues_work;
    share_out(work);
  }

  void on(Averaged& averaged) {
    if (averaged.round != round()) return;
    update_began_ = stage().now();
    if (checked().evolution) return evolve(std::move(averaged));
    if (!checked().computes_gradients)
      return apply(std::make_shared<NoUpdate>(node(), step_, std::move(averaged), state()));
    apply(node().device->make_update(node(), step_, std::move(averaged), state()));
  }

  void on(Commit& commit) {
    if (commit.round != round() || !update_) return;
    ModelState next = commit.apply ? update_->after() : state();
    next.step = step_.work.step;
    update_.reset();
    adopt(next);
    if (checked().stream && step_.work.mine.size() > 0) checked().stream->release(step_.work.samples.end);
  }

 private:
  void receive(Envelope& envelope) override { dispatch(*this, envelope); }
  void forget_round() override { update_.reset(); }

  void evolve(Averaged scores) {
    const auto estimate = std::make_shared<GradientEstimate>(node(), step_.work.step, std::move(scores));
    if (const std::optional<Stop> why = estimate->failure()) return tell({Role::member}, StopRequest{*why});
    offload_parts(
        checked().size, step_.work.step, [estimate](Range range) { estimate->compute(range); },
        unless_given_up([this, estimate] {
          // On any device, this state came from the host's memory, and is still there.
          apply(std::make_shared<HostUpdate>(node(), step_, estimate->gradient(), state().on_host()));
        }));
  }

  void apply(std::shared_ptr<PendingUpdate> update) {
    update_ = std::move(update);
    watch_exchange();
    run_next_task();
  }

  void run_next_task() {
    const auto task = std::make_shared<std::optional<UpdateTask>>(update_->next_task(stage().stop_token()));
    if (!*task) return conclude();
    const std::uint64_t step = step_.work.step;
    const auto done = unless_given_up([this, task] {
      if ((*task)->queues_the_step) run_ahead();
      run_next_task();
    });
    // A task keeps its update alive, since the round may be given up meanwhile.
    if ((*task)->on_parts) {
      offload_parts(checked().size, step, [task, update = update_](Range range) { (*task)->on_parts(range); }, done);
    } else if ((*task)->on_one_thread) {
      offload({.step = step, .work = [task, update = update_] { (*task)->on_one_thread(); }, .done = done});
    } else {
      offload_to_trainers({.kind = (*task)->kind,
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
               step_.hyperparameters});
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
    const auto fault = std::make_shared<NonFinite>();
    offload({.step = step_.work.step,
             .work = [update = update_, fault] { *fault = update->blame(); },
             .done = unless_given_up([this, fault] { report(*fault); })});
  }

  void report(std::optional<NonFinite> fault) {
    const Averaged& gradient = update_->gradient();
    double slowest_trainer = 0;
    double all_trainers = 0;
    for (const Computed& part : gradient.parts) {
      slowest_trainer = std::max(slowest_trainer, part.seconds);
      all_trainers += part.seconds;
    }
    tell(coordinator_node, Role::coordinator,
         StepReport{
             .round = round(),
             .fault = std::move(fault),
             .compute_seconds = slowest_trainer + Seconds(stage().now() - update_began_).count(),
             .exchange_seconds = gradient.exchange_seconds,
             .portion_seconds = all_trainers / static_cast<double>(std::max<std::uint64_t>(step_.work.mine.size(), 1)),
             .bytes_sent = gradient.bytes_sent,
             .own_scoring = gradient.own_scoring,
             .training = gradient.training,
             .scoring = gradient.scoring,
             .norms = update_->norms(),
             .state = update_->after()});
  }

  Step step_;
  std::shared_ptr<PendingUpdate> update_;
  Time update_began_;
  bool is_watching_ = false;
};

}  // namespace

std::shared_ptr<Actor> make_sync_replica(const Casting& casting) { return std::make_shared<SyncReplica>(casting); }

}  // namespace troupe
