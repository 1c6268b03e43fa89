#include "actors/scorer.hpp"

#include <algorithm>

#include "actors/compute/model_runner.hpp"
#include "core/check.hpp"
#include "core/hash.hpp"

namespace troupe {

Scorer::Scorer(const ActorArgs& args, std::string name, Role work_to)
    : Actor(args, name), name_(std::move(name)), work_to_(work_to) {
  handle<Roster, SendState, StateCopy, Evaluate, Computed, KeepBest, Record, Retire>(this);
}

void Scorer::start() {
  if (!context().leads()) return;
  const auto first = std::make_shared<ModelState>();
  rename("model");
  offload({.work = [this, first] { *first = first_state(node()); },
           .done =
               [this, first] {
                 rename(name_);
                 begin_with(*first);
                 tell({Role::coordinator}, NewState{*first});
               }});
}

void Scorer::on(Roster& roster) {
  is_alone_ = roster.peers.size() == 1;
  for (const Peer& peer : roster.peers) {
    if (peer.id == context().node()) first_trainer_ = peer.first_trainer;
  }
}

void Scorer::on(SendState& request) {
  const auto copy = std::make_shared<StateCopy>(request.generation, state_);
  const auto send = [this, to = request.to, copy] { tell(to, Role::node_agent, *copy); };
  if (state_.weights.is_on_host()) return send();
  offload({.kind = TaskKind::callback, .work = [copy] { copy->state = copy->state.on_host(); }, .done = send});
}

void Scorer::on(StateCopy& copy) {
  const ModelState& state = copy.state;
  require(checked().of_member(state.member).fits(state) &&
              (state.best.empty() || state.best.size() == checked().of_member(state.best_member).size),
          "a node sent a state of the wrong size");
  adopt(state);
}

void Scorer::on(KeepBest& /*keep*/) {
  state_.keep_as_best();
  adopt(state_);
}

// A state that someone holds never changes, so this keeps only handles. The next record lets go of them before the next
// step needs room.
void Scorer::on(Record& record) {
  const auto restore = [this, state = state_, restore_the_rest = remember()] {
    begin_round(0);
    restore_the_rest();
    if (!state.weights.empty()) adopt(state);
  };
  is_state_recorded_ = true;
  tell({Role::node_agent}, HeldRecord{std::move(record), state_, restore});
}

void Scorer::on(Evaluate& evaluate) {
  begin_round(evaluate.round);
  evaluation_ = {.round = evaluate.round};
  const Floats weights = evaluate.best_weights ? state_.best : state_.weights;
  awaited_ = 1;
  Work work{evaluate.round, evaluate.work, {}, weights, evaluate.hyperparameters, 0, id(), evaluate.best_weights};
  if (const CheckedJob& own = checked().of_member(evaluate.best_weights ? state_.best_member : state_.member);
      &own != &checked()) {
    ++awaited_;
    const auto held = std::make_shared<Work>(std::move(work));
    offload({.work = [this, held, &own] { held->now.variant = node_for(node(), own); },
             .done = unless_cancelled([this, held] {
               awaited_ += share_out(*held);
               finish_evaluation_part();
             })});
  } else {
    awaited_ += share_out(work);
  }
  const auto hash = std::make_shared<std::uint64_t>();
  const auto compute_hash = [weights, hash, is_needed = !is_alone_] {
    if (is_needed) *hash = Hash().add(weights.on_host().span()).value();
  };
  const auto note_hash = [this, hash] {
    evaluation_.weights_hash = *hash;
    finish_evaluation_part();
  };
  offload({.work = compute_hash, .done = unless_cancelled(note_hash)});
}

void Scorer::on(Computed& computed) {
  if (computed.round != round_ || computed.round != evaluation_.round) return;
  std::ranges::move(computed.terms, std::back_inserter(evaluation_.terms));
  finish_evaluation_part();
}

// The result must not hold on to a GPU, nor depend on one that has failed.
void Scorer::on(Retire& /*retire*/) {
  begin_round(0);
  if (state_.weights.is_on_host()) return retire_after({});
  ModelState last = state_;
  last.slots.clear();
  retire_after({}, [this, last] {
    try {
      publish(last.on_host());
    } catch (const Error&) {
      publish({});
      throw;
    }
  });
}

void Scorer::adopt(const ModelState& state) {
  state_ = state.with_each([&](const Floats& vector) { return node().device->take(vector); });
  is_state_recorded_ = false;
  publish(state_);
}

void Scorer::begin_round(std::uint64_t number) {
  round_ = number;
  forget_round();
}

std::uint32_t Scorer::share_out(const Work& whole) {
  std::uint32_t busy = 0;
  for (Work& work : share_among_trainers(whole, node().placement.trainers, first_trainer_))
    tell({work_to_, busy++}, std::move(work));
  return busy;
}

std::function<void()> Scorer::unless_cancelled(std::function<void()> action) const {
  return [this, round = round_, action = std::move(action)] {
    if (round == round_) action();
  };
}

void Scorer::publish(const ModelState& state) const {
  node().snapshots->publish(checked().latest_weights(state),
                            state.best_step > 0 || !state.best.empty() ? checked().best_weights(state) : Weights());
}

void Scorer::finish_evaluation_part() {
  if (--awaited_ == 0) tell_coordinator(std::move(evaluation_));
}

}  // namespace troupe
