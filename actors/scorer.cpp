#include "actors/scorer.hpp"

#include <algorithm>

#include "actors/workbench.hpp"

namespace troupe {

void Scorer::start() {
  if (stage().node() != coordinator_node) return;
  const auto first = std::make_shared<ModelState>();
  offload({.work = [this, first] { *first = first_state(node()); },
           .done =
               [this, first] {
                 begin_with(*first);
                 tell({Role::coordinator}, FirstState{std::move(*first)});
               }});
}

void Scorer::on(Roster& roster) {
  first_trainer_ = std::ranges::find(roster.peers, stage().node(), &Peer::id)->first_trainer;
}

void Scorer::on(Evaluate& evaluate) {
  evaluation_ = {.round = evaluate.round};
  const Work whole{.round = evaluate.round,
                   .now = evaluate.work,
                   .weights = node().device->take(evaluate.best_weights ? state_.best : state_.weights),
                   .hyperparameters = evaluate.hyperparameters,
                   .reply_to = id(),
                   .best_rows = evaluate.best_weights};
  awaited_trainers_ = 0;
  for (Work& work : share_among_trainers(whole, node().placement.trainers, first_trainer_))
    tell({Role::trainer, awaited_trainers_++}, std::move(work));
  report_if_done();
}

void Scorer::on(Computed& computed) {
  if (computed.round != evaluation_.round) return;
  std::ranges::move(computed.terms, std::back_inserter(evaluation_.terms));
  --awaited_trainers_;
  report_if_done();
}

void Scorer::adopt(ModelState state) {
  state_ = std::move(state);
  node().showcase->show(checked().as_weights(state_.weights, state_.step),
                        state_.best_step > 0 || !state_.best.empty()
                            ? checked().as_weights(state_.best, state_.best_step, true)
                            : Weights());
}

void Scorer::report_if_done() {
  if (awaited_trainers_ == 0) tell(coordinator_node, Role::coordinator, std::move(evaluation_));
}

}  // namespace troupe
