// Every step is a transaction. Nodes prepare the next state without changing the current one, and report; only when all
// have reported does the driver commit. So all nodes always hold the same committed state, and when one is lost the
// step is begun again among the rest.

#include <fmt/format.h>

#include "actors/topologies/sync/sync.hpp"

namespace troupe {
namespace {

class SyncDriver final : public Driver {
 public:
  SyncDriver(Coordinator& coordinator, std::uint64_t variants) : run_(coordinator), variants_(variants) {
    run_.handle<StepReport, BrokenExchange>(this);
  }

  void on(StepReport& report) { run_.accept(std::move(report)); }

  void on(BrokenExchange& broken) {
    constexpr int most_tries = 3;
    if (broken.round != run_.round()) return;
    const std::string cause =
        fmt::format("NCCL failed on {}: {}", name_of(run_.nodes().find(run_.sender())->peer), broken.cause);
    if (++broken_exchanges_ == most_tries) return run_.fail(cause);
    run_.node().log.warn("{}; connecting again", cause);
    run_.nodes().unsettle();
    run_.cancel();
  }

  Task<> recover() override {
    if (!std::exchange(has_started_, true) && std::holds_alternative<Sync>(run_.job().topology))
      run_.warn_of_spare_trainers();
    if (std::exchange(is_in_a_step_, false)) run_.tracker().record_repeats(1);
    co_return;
  }

  Task<> round() override {
    const std::uint64_t left = run_.partitioner().samples_left(run_.progress().data);
    if (waits_for_stream(left)) co_return co_await run_.next_message();
    if (left == 0) co_return run_.skip_rest_of_epoch();

    const std::uint64_t number = run_.round();
    WorkPlan plan = run_.partitioner().step(run_.progress().step + 1, run_.progress().data, variants_);
    const Rates rates = run_.tracker().rates(run_.partitioner().total_steps());
    ask_for_step(plan, rates);
    is_in_a_step_ = true;
    std::vector<Reply<StepReport>> reports = co_await run_.replies<StepReport>();
    is_in_a_step_ = false;
    broken_exchanges_ = 0;

    TakenStep step = merged(reports);
    run_.broadcast(Role::model, Commit{number, !step.event.skipped});
    if (std::optional<ModelState> state = step.event.skipped ? run_.tracker().state() : reports[0].body.state) {
      state->step = run_.progress().step + 1;
      run_.tracker().set_state(std::move(*state));
    } else {
      run_.await_new_state();
    }
    step.event.samples = run_.checked().plays_rollouts() ? step.training.samples : plan.samples;
    step.event.lr = rates.lr;
    step.after = std::move(plan.after);
    run_.commit(std::move(step));
  }

  /// Every node has the latest weights already.
  Task<Snapshot> settle(Need /*need*/) override { co_return Snapshot(); }

 private:
  bool waits_for_stream(std::uint64_t left) {
    if (!run_.checked().stream) return false;
    const bool is_short = left < run_.checked().samples_in_a_step() && !run_.partitioner().is_complete();
    // Many passes over a few moves would do harm.
    if (run_.checked().plays_rollouts()) return is_short;
    return !run_.is_overdue(is_short ? left : 0) && is_short;
  }

  void ask_for_step(WorkPlan& plan, const Rates& rates) {
    const std::uint64_t number = run_.progress().step + 1;
    std::vector<WorkPlan> later = run_.partitioner().steps_after(number, plan, variants_);
    plan.sort_by_node();
    for (WorkPlan& each : later) each.sort_by_node();
    Step step;
    step.nodes = nodes_if_changed(plan);
    step.slices = plan.busy_nodes;
    step.update = {number, rates, run_.tracker().hosts_hyperparameters(), run_.checked().wants_gradient_norms()};
    for (std::size_t i = 0; i < plan.assignments.size(); ++i) {
      step.work = plan.assignments[i].second;
      step.next.clear();
      for (const WorkPlan& each : later) step.next.push_back(each.assignments[i].second);
      run_.ask(plan.assignments[i].first, {Role::model}, step);
    }
  }

  /// Sending every node the list in each step would cost the square of their number.
  std::vector<NodeId> nodes_if_changed(const WorkPlan& plan) {
    std::vector<NodeId> nodes;
    for (const bool is_busy : {true, false}) {
      for (const auto& [peer, assignment] : plan.assignments) {
        if ((assignment.mine.size() > 0) == is_busy) nodes.push_back(peer);
      }
    }
    const std::pair sent(run_.nodes().generation(), nodes);
    return std::exchange(nodes_sent_, sent) == sent ? std::vector<NodeId>() : nodes;
  }

  TakenStep merged(std::vector<Reply<StepReport>>& reports) {
    StepReport& own = reports[0].body;
    std::optional<RoundCost> cost;
    for (const auto& [peer, report] : reports) {
      // Only the node that holds the bad term knows the trainer.
      if (report.fault && (!own.fault || own.fault->actor == "optimizer")) own.fault = report.fault;
      own.scoring += report.own_scoring;
      run_.add_cost(peer, report.cost, cost);
    }
    TakenStep step = run_.timed_step(cost.value(), run_.take_training_seconds(), 1);
    step.event.skipped = std::move(own.fault);
    step.event.bytes_sent = cost->bytes_sent;
    step.event.gradient_norms = std::move(own.norms);
    step.training = std::move(own.training);
    step.scoring = std::move(own.scoring);
    return step;
  }

  Coordinator& run_;
  std::uint64_t variants_;
  /// With their generation.
  std::pair<std::uint64_t, std::vector<NodeId>> nodes_sent_;
  bool has_started_ = false;
  bool is_in_a_step_ = false;
  /// Since the last step.
  int broken_exchanges_ = 0;
};

}  // namespace

std::unique_ptr<Driver> make_sync_driver(Coordinator& coordinator, const Estimator& estimator) {
  return std::make_unique<SyncDriver>(coordinator, estimator ? estimator->variants() : 0);
}

}  // namespace troupe
