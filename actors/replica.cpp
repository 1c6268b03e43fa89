#include "actors/replica.hpp"

#include <algorithm>

#include "actors/workbench.hpp"
#include "core/check.hpp"
#include "core/hash.hpp"

namespace troupe {

void Replica::start() {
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

void Replica::on(Roster& roster) {
  is_alone_ = roster.peers.size() == 1;
  for (const Peer& peer : roster.peers) {
    if (peer.id == stage().node()) first_trainer_ = peer.first_trainer;
  }
}

void Replica::on(Donate& donate) {
  const auto copy = std::make_shared<StateCopy>(donate.generation, state_);
  const auto send = [this, to = donate.to, copy] { tell(to, Role::member, *copy); };
  if (state_.weights.is_on_host()) return send();
  offload({.work = [copy] { copy->state = copy->state.on_host(); }, .done = send});
}

void Replica::on(StateCopy& copy) {
  const auto fits = [&](const Floats& vector) { return vector.size() == checked().size; };
  const ModelState& state = copy.state;
  require(fits(state.weights) && state.slots.size() == checked().slots && std::ranges::all_of(state.slots, fits) &&
              (state.best.empty() || fits(state.best)),
          "a node sent a state of the wrong size");
  adopt(state);
}

void Replica::on(KeepBest& /*keep*/) {
  state_.best = state_.weights;
  state_.best_step = state_.step;
  adopt(state_);
}

void Replica::on(Evaluate& evaluate) {
  begin_round(evaluate.round);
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

void Replica::on(Computed& computed) {
  if (computed.round != round_ || computed.round != evaluation_.round) return;
  std::ranges::move(computed.terms, std::back_inserter(evaluation_.terms));
  finish_evaluation_part();
}

// The result must not hold on to a card, nor depend on one that has failed.
void Replica::on(Retire& /*retire*/) {
  begin_round(0);
  if (state_.weights.is_on_host()) return retire_after({});
  retire_after({}, [this, last = ModelState{state_.step, state_.weights, {}, state_.best, state_.best_step}] {
    try {
      show(last.on_host());
    } catch (const Error&) {
      show({});
      throw;
    }
  });
}

void Replica::adopt(const ModelState& state) {
  state_ = state.with_each([&](const Floats& vector) { return node().device->take(vector); });
  show(state_);
}

void Replica::begin_round(std::uint64_t number) {
  round_ = number;
  forget_round();
}

std::uint32_t Replica::share_out(const Work& whole) {
  std::uint32_t busy = 0;
  for (Work& work : share_among_trainers(whole, node().placement.trainers, first_trainer_))
    tell({Role::trainer, busy++}, std::move(work));
  return busy;
}

std::function<void()> Replica::unless_given_up(std::function<void()> action) const {
  return [this, round = round_, action = std::move(action)] {
    if (round == round_) action();
  };
}

void Replica::show(const ModelState& state) const {
  node().showcase->show(checked().as_weights(state.weights, state.step),
                        checked().as_weights(state.best, state.best_step));
}

void Replica::finish_evaluation_part() {
  if (--awaited_ == 0) tell(coordinator_node, Role::coordinator, std::move(evaluation_));
}

}  // namespace troupe
