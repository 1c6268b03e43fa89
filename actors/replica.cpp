#include <algorithm>

#include "actors/cast.hpp"
#include "actors/population/evolution.hpp"
#include "actors/tree.hpp"
#include "actors/update.hpp"
#include "actors/workbench.hpp"
#include "core/check.hpp"
#include "core/hash.hpp"

namespace troupe {
namespace {

class Replica final : public Actor {
 public:
  explicit Replica(const Casting& casting) : Actor(casting, "optimizer") {}

  void start() override {
    if (stage().node() != coordinator_node) return;
    const auto first = std::make_shared<ModelState>();
    rename("model");
    offload({.work = [this, first] { *first = first_state(node()); },
             .done =
                 [this, first] {
                   rename("optimizer");
                   adopt(*first);
                   tell({Role::coordinator}, FirstState{state_});
                 }});
  }

  void on(Roster& roster) {
    is_alone_ = roster.peers.size() == 1;
    for (const Peer& peer : roster.peers) {
      if (peer.id == stage().node()) first_trainer_ = peer.first_trainer;
    }
  }

  void on(Donate& donate) {
    const auto copy = std::make_shared<StateCopy>(donate.generation, state_);
    const auto send = [this, to = donate.to, copy] { tell(to, Role::member, *copy); };
    if (node().cards.empty()) return send();
    offload({.work = [copy] { copy->state = copy->state.on_host(); }, .done = send});
  }

  void on(StateCopy& copy) {
    const auto fits = [&](const Floats& vector) { return vector.size() == checked().size; };
    const ModelState& state = copy.state;
    require(fits(state.weights) && state.slots.size() == checked().rule->slot_count() &&
                std::ranges::all_of(state.slots, fits) && (state.best.empty() || fits(state.best)),
            "a node sent a state of the wrong size");
    adopt(state);
  }

  void on(Step& step) {
    round_ = step.round;
    step_ = step;
    update_.reset();
    tell({Role::averager}, step);
    share_out({step.round, step.work, step.next, state_.weights, step.hyperparameters, 0, ActorId{Role::averager}});
  }

  void on(Averaged& averaged) {
    if (averaged.round != round_) return;
    update_began_ = stage().now();
    if (checked().evolution) return evolve(std::move(averaged));
    if (!checked().computes_gradients) {
      update_ = std::make_shared<NoUpdate>(node(), step_, std::move(averaged), state_);
      return conclude();
    }
    node().cards.empty() ? update_on_host(std::move(averaged)) : update_on_cards(std::move(averaged));
  }

  void on(Commit& commit) {
    if (commit.round != round_ || !update_) return;
    ModelState next = commit.apply ? update_->after() : state_;
    next.step = step_.work.step;
    update_.reset();
    adopt(next);
    if (checked().stream && step_.work.mine.size() > 0) checked().stream->release(step_.work.samples.end);
  }

  void on(KeepBest& /*keep*/) {
    state_.best = state_.weights;
    state_.best_step = state_.step;
    adopt(state_);
  }

  void on(Evaluate& evaluate) {
    round_ = evaluate.round;
    update_.reset();
    evaluation_ = {.round = evaluate.round};
    const Floats weights = evaluate.best_weights ? state_.best : state_.weights;
    awaited_ = 1 + share_out({evaluate.round, evaluate.work, {}, weights, evaluate.hyperparameters, 0, id()});
    const auto hash = std::make_shared<std::uint64_t>();
    const auto compute_hash = [weights, hash, is_needed = !is_alone_] {
      if (is_needed) *hash = Hash().add(weights.on_host().span()).value();
    };
    const auto note_hash = [this, hash] {
      evaluation_.weights_hash = *hash;
      finish_evaluation_part();
    };
    offload({.work = compute_hash, .done = unless_given_up(note_hash)});
  }

  void on(Computed& computed) {
    if (computed.round != round_) return;
    std::ranges::move(computed.terms, std::back_inserter(evaluation_.terms));
    finish_evaluation_part();
  }

  // The result must not hold on to a card, nor depend on one that has failed.
  void on(Retire& /*retire*/) {
    if (node().cards.empty()) return retire_after({});
    retire_after({}, [this, last = ModelState{state_.step, state_.weights, {}, state_.best, state_.best_step}] {
      try {
        show(last.on_host());
      } catch (const Error&) {
        show({});
        throw;
      }
    });
  }

 private:
  void receive(Envelope& envelope) override { dispatch(*this, envelope); }

  void adopt(const ModelState& state) {
    state_ = state.mirrored(node().cards.size());
    show(state_);
  }

  void show(const ModelState& state) const {
    node().showcase->show(checked().as_weights(state.weights, state.step),
                          checked().as_weights(state.best, state.best_step));
  }

  /// Gives each trainer a run of the node's portions, and returns how many got one.
  std::uint32_t share_out(const Work& whole) {
    std::uint32_t busy = 0;
    for (Work& work : share_among_trainers(whole, node().placement.trainers, first_trainer_))
      tell({Role::trainer, busy++}, std::move(work));
    return busy;
  }

  [[nodiscard]] std::function<void()> unless_given_up(std::function<void()> action) const {
    return [this, round = round_, action = std::move(action)] {
      if (round == round_) action();
    };
  }

  void evolve(Averaged scores) {
    const auto estimate = std::make_shared<GradientEstimate>(node(), step_.work.step, std::move(scores));
    if (const std::optional<Stop> why = estimate->failure()) return tell({Role::member}, StopRequest{*why});
    offload_parts(
        checked().size, step_.work.step, [estimate](Range range) { estimate->compute(range); },
        unless_given_up([this, estimate] { update_on_host(estimate->gradient()); }));
  }

  // If the node has cards, its state was mirrored from the host's memory, and is still there.
  void update_on_host(Averaged averaged) {
    const auto update = std::make_shared<HostUpdate>(node(), step_, std::move(averaged), state_.on_host());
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
    const auto update = std::make_shared<CardUpdate>(node(), step_, std::move(averaged), state_);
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
           .exchange_broke = report_broken_exchange(round_)});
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
                        .exchange_broke = report_broken_exchange(round_)});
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
             .round = round_,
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

  void finish_evaluation_part() {
    if (--awaited_ == 0) tell(coordinator_node, Role::coordinator, std::move(evaluation_));
  }

  ModelState state_;
  std::uint32_t first_trainer_ = 0;
  bool is_alone_ = true;
  std::uint64_t round_ = 0;

  Step step_;
  std::shared_ptr<PendingUpdate> update_;
  Time update_began_;
  bool is_watching_ = false;

  EvaluationReport evaluation_;
  std::uint32_t awaited_ = 0;
};

}  // namespace

std::shared_ptr<Actor> make_replica(const Casting& casting) { return std::make_shared<Replica>(casting); }

}  // namespace troupe
