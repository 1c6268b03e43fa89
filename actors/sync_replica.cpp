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
    work.reports_buckets = step.nodes.size() > 1 && checked().buckets.size() > 1 && node().cards.empty();
    share_out(work);
  }

  void on(Averaged& averaged) {
    if (averaged.round != round()) return;
    update_began_ = stage().now();
    if (checked().evolution) return evolve(std::move(averaged));
    if (!checked().computes_gradients) {
      update_ = std::make_shared<NoUpdate>(node(), step_, std::move(averaged), state());
      return conclude();
    }
    node().cards.empty() ? update_on_host(std::move(averaged)) : update_on_cards(std::move(averaged));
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
        unless_given_up([this, estimate] { update_on_host(estimate->gradient()); }));
  }

  // If the node has cards, its state was mirrored from the host's memory, and is still there.
  void update_on_host(Averaged averaged) {
    const auto update = std::make_shared<HostUpdate>(node(), step_, std::move(averaged), state().on_host());
    update_ = update;
    const auto apply = [this, update] {
      offload_parts(
          checked().size, step_.work.step, [update](Range range) { update->apply(range); },
          unless_given_up([this, update] { check(update); }));
    };
    if (!update->needs_norms()) return apply();
    offload_parts(
        checked().size, step_.work.step, [update](Range range) { update->measure(range); },
        unless_given_up([update, apply] {
          update->finish_measuring();
          apply();
        }));
  }

  void check(const std::shared_ptr<HostUpdate>& update) {
    if (!update->is_finite() || checked().spec.statistics == 0 || checked().evolution) return conclude();
    offload({.step = step_.work.step,
             .work = [update] { update->update_untrained_state(); },
             .done = unless_given_up([this] { conclude(); })});
  }

  // The cards go on to the next gradient, from the new weights, while the host finds out whether they are to be kept.
  void update_on_cards(Averaged averaged) {
    const auto update = std::make_shared<CardUpdate>(node(), step_, std::move(averaged), state());
    update_ = update;
    const auto await_outcome = [this, update] {
      if (node().runs_ahead && !step_.next.empty()) {
        share_out({0,
                   step_.next[0],
                   {step_.next.begin() + 1, step_.next.end()},
                   update->after().weights,
                   step_.hyperparameters});
      }
      offload_to_cards(
          {.kind = TaskKind::prefetch,
           .step = step_.work.step,
           .work = [update, stop = stage().stop_token()](std::uint32_t card) { update->finish(card, stop); },
           .done = unless_given_up([this] { conclude(); }),
           .exchange_broke = report_broken_exchange(round())});
    };
    const auto begin = [this, update, await_outcome] {
      offload_to_cards({.step = step_.work.step,
                        .work = [update](std::uint32_t card) { update->begin(card); },
                        .done = unless_given_up(await_outcome)});
    };
    watch_exchange();
    if (!update->is_staged()) return begin();
    offload_parts(
        checked().size, step_.work.step, [update](Range range) { update->add_up(range); }, unless_given_up(begin));
  }

  /// A trainer's thread may be inside a CUDA call that waits for the sum, and then cannot see that NCCL has failed.
  void watch_exchange() {
    if (!update_ || update_->gradient().group.empty() || std::exchange(is_watching_, true)) return;
    set_timer(Seconds(0.5), [this] {
      is_watching_ = false;
      if (!update_) return;
      offload_to_cards({.on_watch_thread = true,
                        .work = [group = update_->gradient().group](std::uint32_t card) { group[card]->check(); },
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
