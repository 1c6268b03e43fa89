// The coordinator's validations and its test.

#include <fmt/format.h>

#include "actors/compute/tree.hpp"
#include "actors/coordinator/coordinator.hpp"

namespace troupe {

Task<> Coordinator::validate(bool is_last) {
  training_since_.reset();
  Snapshot snapshot = co_await settle(Need::weights);
  if (is_last) before_last_evaluation_ = tracker_.checkpoint();
  if (!snapshot.scores) {
    const CheckedJob& scored = checked().of_member(tracker_.state().member);
    const WorkPlan plan = partitioner_.evaluation(scored, Split::validation, progress().step);
    const LossSums sums = co_await evaluate(plan, false, snapshot.settings);
    snapshot.scores = co_await scores(scored, tracker_.sums_to_report(sums));
  }
  ValidationEvent event = tracker_.record_evaluation(std::move(*snapshot.scores));
  event.leaderboard = std::move(snapshot.leaderboard);
  next_event_ = {std::move(event)};
}

Task<> Coordinator::test() {
  const Snapshot snapshot = co_await settle(Need::weights);
  const bool has_best = progress().best.has_value();
  const Hyperparameters& settings = has_best ? snapshot.best_settings : snapshot.settings;
  const CheckedJob& scored = checked().of_member(has_best ? tracker_.state().best_member : tracker_.state().member);
  const WorkPlan plan = partitioner_.evaluation(scored, Split::test, progress().step);
  const LossSums sums = co_await evaluate(plan, has_best, settings);
  test_ = co_await scores(scored, sums);
}

/// The nodes also compare their weights.
Task<LossSums> Coordinator::evaluate(const WorkPlan& plan, bool best_weights, Hyperparameters settings) {
  settings.insert(progress().changes.begin(), progress().changes.end());
  Evaluate request;
  request.best_weights = best_weights;
  request.hyperparameters = checked().for_passes(std::move(settings));
  for (const auto& [peer, assignment] : plan.assignments) {
    request.work = assignment;
    ask(peer, {Role::model}, request);
  }
  std::vector<Reply<EvaluationReport>> reports = co_await replies<EvaluationReport>();
  std::vector<PartialSum> terms;
  for (Reply<EvaluationReport>& report : reports) {
    if (report.body.weights_hash != reports[0].body.weights_hash) {
      throw Unrecoverable(
          fmt::format("the weights on node {} differ from the coordinator's after step {}; is a custom optimizer, "
                      "method or update_state not repeatable?",
                      nodes().find(report.node)->peer.rank, progress().step));
    }
    std::ranges::move(report.body.terms, std::back_inserter(terms));
  }
  compared_at_ = progress().step;
  put_in_order(terms, {0, plan.assignments[0].second.portions});
  co_return terms.empty() ? LossSums() : sum_losses(terms).scoring;
}

Task<Scores> Coordinator::scores(const CheckedJob& scored, LossSums sums) {
  const auto computed = std::make_shared<Scores>();
  std::function<void()> work = [&scored, computed, sums = std::move(sums)] { *computed = scores_of(scored, sums); };
  co_await compute("coordinator", std::move(work));
  co_return std::move(*computed);
}

}  // namespace troupe
