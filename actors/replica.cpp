#include <algorithm>

#include "actors/cast.hpp"
#include "actors/tree.hpp"
#include "actors/update.hpp"
#include "core/check.hpp"
#include "core/hash.hpp"
#include "core/seeds.hpp"
#include "core/vector_math.hpp"
#include "storage/checkpoint.hpp"

namespace troupe {
namespace {

class Replica final : public Actor {
 public:
  explicit Replica(const Casting& casting) : Actor(casting, "optimizer"), blocks_(blocks_of(checked())) {}

  void start() override {
    if (stage().node() != coordinator_node) return;
    const auto first = std::make_shared<ModelState>();
    rename("model");
    offload({.work = [this, first] { *first = first_state(); },
             .done =
                 [this, first] {
                   rename("optimizer");
                   adopt(*first);
                   tell({Role::coordinator}, FirstState{state_});
                 }});
  }

  void on(Roster& roster) {
    for (const Peer& peer : roster.peers) {
      if (peer.id == stage().node()) first_trainer_ = peer.first_trainer;
    }
  }

  void on(Donate& donate) { tell(donate.to, Role::member, StateCopy{donate.generation, state_}); }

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
    share_out({step.round, step.work, step.next, state_.weights, step.hyperparameters, 0, {Role::averager}});
  }

  void on(Averaged& averaged) {
    if (averaged.round != round_) return;
    update_began_ = stage().now();
    const auto update = update_ = std::make_shared<PendingUpdate>(node(), blocks_, step_, std::move(averaged), state_);
    if (!update->needs_norms()) return apply();
    offload_parts(
        checked().size, step_.work.step, [update](Range range) { update->measure(range); }, unless_given_up([this] {
          update_->finish_measuring();
          apply();
        }));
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
    offload(
        {.work = [weights, hash] { *hash = Hash().add(weights.span()).value(); }, .done = unless_given_up([this, hash] {
                                                                                    evaluation_.weights_hash = *hash;
                                                                                    finish_evaluation_part();
                                                                                  })});
  }

  void on(Computed& computed) {
    if (computed.round != round_) return;
    std::ranges::move(computed.terms, std::back_inserter(evaluation_.terms));
    finish_evaluation_part();
  }

  void on(Retire& /*retire*/) { retire_after({}); }

 private:
  void receive(Envelope& envelope) override { dispatch(*this, envelope); }

  [[nodiscard]] ModelState first_state() const {
    if (job().resume) {
      const Checkpoint::Contents& saved = job().resume->contents();
      ModelState state = saved.state;
      if (!checked().has_listener(saved.progress.best_kept_by)) state.best = {};
      return state;
    }
    const auto zeros = [&] {
      Floats vector = node().pool.take(checked().size);
      std::ranges::fill(vector.span(), 0.0F);
      return vector;
    };
    ModelState state{.weights = zeros()};
    std::generate_n(std::back_inserter(state.slots), checked().rule->slot_count(), zeros);
    Random random = random_for(job().seed, Draw::first_weights);
    if (job().init.empty()) checked().model->initialize(state.weights.span(), random);
    std::ranges::copy(job().init.values(), state.weights.data());
    require(all_finite(state.weights.span()), "its first weights hold a non-finite value");
    return state;
  }

  void adopt(const ModelState& state) {
    state_ = state;
    node().showcase->show(checked().as_weights(state_.weights, state_.step),
                          checked().as_weights(state_.best, state_.best_step));
  }

  /// Gives each trainer a run of the node's portions, and returns how many got one.
  std::uint32_t share_out(const Work& whole) {
    const std::uint32_t trainers = node().placement.trainers;
    const auto busy = static_cast<std::uint32_t>(std::min<std::uint64_t>(trainers, whole.now.mine.size()));
    for (std::uint32_t i = 0; i < busy; ++i) {
      Work work = whole;
      work.now.mine = whole.now.mine.part(i, trainers);
      work.next.mine = whole.next.mine.part(i, trainers);
      work.trainer = first_trainer_ + i;
      tell({Role::trainer, i}, std::move(work));
    }
    return busy;
  }

  [[nodiscard]] std::function<void()> unless_given_up(std::function<void()> action) const {
    return [this, round = round_, action = std::move(action)] {
      if (round == round_) action();
    };
  }

  void apply() {
    offload_parts(
        checked().size, step_.work.step, [update = update_](Range range) { update->apply(range); },
        unless_given_up([this] { check_update(); }));
  }

  void check_update() {
    if (update_->is_finite() && checked().spec.statistics == 0) return report(std::nullopt);
    const auto fault = std::make_shared<std::optional<NonFinite>>();
    offload({.step = step_.work.step,
             .work =
                 [update = update_, fault] {
                   if (update->is_finite()) update->update_untrained_state();
                   if (!update->is_finite()) *fault = update->blame();
                 },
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
             .training = gradient.training,
             .scoring = gradient.scoring,
             .norms = update_->norms(),
             .state = update_->after()});
  }

  void finish_evaluation_part() {
    if (--awaited_ == 0) tell(coordinator_node, Role::coordinator, std::move(evaluation_));
  }

  std::vector<Block> blocks_;
  ModelState state_;
  std::uint32_t first_trainer_ = 0;
  std::uint64_t round_ = 0;

  Step step_;
  std::shared_ptr<PendingUpdate> update_;
  Time update_began_;

  EvaluationReport evaluation_;
  std::uint32_t awaited_ = 0;
};

}  // namespace

std::shared_ptr<Actor> make_replica(const Casting& casting) { return std::make_shared<Replica>(casting); }

}  // namespace troupe
