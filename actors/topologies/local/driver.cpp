// A round is a transaction, as a step of sync averaging is. Listeners hear of its steps once it has been committed.

#include <fmt/format.h>

#include "actors/topologies/local/round_plan.hpp"
#include "core/archive.hpp"
#include "core/text.hpp"

namespace troupe {
namespace {

/// Why a round can never end, if the reports of its idle nodes prove that.
std::optional<std::string> deadlock_in(const std::map<NodeId, Idle>& idle, std::size_t nodes) {
  const auto count = [](const std::map<NodeId, std::uint64_t>& counts, NodeId node) {
    return counts.contains(node) ? counts.at(node) : 0;
  };
  bool is_all_still = idle.size() == nodes;
  std::optional<std::string> waits_for;
  for (const auto& [one, its] : idle) {
    if (!its.waits_for.empty()) waits_for = its.waits_for;
    for (const auto& [other, others] : idle) {
      if (!its.calls.starts_with(others.calls) && !others.calls.starts_with(its.calls))
        return fmt::format("combine took the course ({} ) on one node, and ({} ) on another", its.calls, others.calls);
      is_all_still &= count(its.sent, other) == count(others.received, one);
    }
  }
  return is_all_still ? waits_for : std::nullopt;
}

class MethodDriver final : public Driver {
 public:
  MethodDriver(Coordinator& coordinator, CheckedMethod method, SavedMethod saved)
      : run_(coordinator), method_(std::move(method)), saved_(std::move(saved)) {
    run_.handle<RoundReport, ReplicaCopy, Idle>(this);
  }

  void on(RoundReport& report) { run_.accept(std::move(report)); }
  void on(ReplicaCopy& copy) { run_.accept(std::move(copy)); }

  void on(Idle& idle) {
    if (idle.round != run_.round()) return;
    idle_[run_.sender()] = std::move(idle);
    if (const std::optional<std::string> cause = deadlock_in(idle_, run_.nodes().entries().size()))
      run_.fail(fmt::format("{} would wait for ever after step {}: {}", spec().name, run_.progress().step, *cause));
  }

  Task<> recover() override {
    if (!std::exchange(has_started_, true)) warn_of_spare_trainers();
    run_.tracker().record_repeats(std::exchange(steps_in_flight_, 0));
    co_return;
  }

  Task<> round() override {
    RoundPlan plan = plan_round(run_, method_, true);
    if (plan.steps.size() == 0) co_return run_.skip_rest_of_epoch();
    co_await run_round(plan);
  }

  Task<Snapshot> settle(Need need) override {
    forget_lost_replicas();
    if (needs_model()) {
      RoundPlan plan = plan_round(run_, method_, false);
      // A cancelled run tries once, since its last model may be from long ago.
      has_tried_when_cancelled_ = run_.is_aborted();
      if (run_.is_aborted()) run_.cancel_after(Seconds(2));
      if (!plan.work.empty()) co_await run_round(plan);
    }
    if (need == Need::result) check_that_it_trained();
    Snapshot snapshot;
    if (need != Need::checkpoint) co_return snapshot;
    for (const auto& [id, keeper] : keepers_) {
      if (!saved_.replicas.contains(id))
        run_.ask(keeper, {Role::model}, SendReplica{0, id, run_.context().node(), Role::coordinator});
    }
    std::vector<Reply<ReplicaCopy>> copies = co_await run_.replies<ReplicaCopy>();
    for (Reply<ReplicaCopy>& copy : copies) saved_.replicas[copy.body.id] = std::move(copy.body.state);
    snapshot.sections[SavedMethod::section] = {SavedMethod::version, pack(saved_)};
    co_return snapshot;
  }

  /// Until the first round after a resume, only the leader has the replicas.
  [[nodiscard]] bool survives_leader() const override { return !keepers_.empty() || saved_.replicas.empty(); }

  [[nodiscard]] std::string record() const override {
    // A node that has come back is sent this record too, and must not pass for a keeper by that.
    std::map<ReplicaId, NodeId> keepers = keepers_;
    std::erase_if(keepers, [&](const auto& keeper) { return has_lost_its_replicas(keeper.second); });
    return pack(saved_.updates, saved_.numbers, keepers, has_changed_model_ || run_.job().resume).bytes;
  }

  void take_over(const std::string& record) override {
    saved_ = {};
    unpack({.bytes = record}, saved_.updates, saved_.numbers, keepers_, has_changed_model_);
  }

 private:
  struct Layout {
    std::uint64_t generation = 0;
    std::vector<NodeId> nodes{};
    std::vector<std::uint32_t> ends{};

    bool operator==(const Layout&) const = default;
  };

  [[nodiscard]] const MethodSpec& spec() const { return method_.spec; }

  Task<> run_round(RoundPlan& plan) {
    const std::uint64_t number = run_.round();
    forget_lost_replicas();
    idle_.clear();
    const RoundRequest request = ask_for(plan);
    steps_in_flight_ = plan.steps.size();
    std::vector<Reply<RoundReport>> reports = co_await run_.replies<RoundReport>();
    steps_in_flight_ = 0;

    const bool is_finite = std::ranges::none_of(reports, [](const auto& report) { return report.body.has_overflowed; });
    run_.broadcast(Role::model, Commit{number, is_finite});
    record_model(reports, is_finite);
    keepers_.clear();
    keepers_generation_ = run_.nodes().generation();
    saved_.replicas.clear();
    for (std::uint32_t replica = 0; spec().keeps_state && replica < plan.work.size(); ++replica) {
      if ((is_finite && plan.steps.size() > 0) || !std::ranges::binary_search(request.fresh, replica))
        keepers_[plan.work[replica].id] = plan.nodes[replica];
    }
    if (plan.steps.size() > 0) co_return commit_steps(plan, reports, is_finite);
    if (!is_finite)
      run_.stop({StopReason::non_finite, spec().name + " made a non-finite model", spec().name, plan.steps.end});
  }

  /// Also sends for the states that are not where their replicas will run.
  RoundRequest ask_for(RoundPlan& plan) {
    const Progress& progress = run_.progress();
    RoundRequest request{.steps = plan.steps,
                         .epoch = progress.data.epoch,
                         .updates = progress.updates,
                         .total_steps = run_.partitioner().total_steps(),
                         .changes = progress.changes,
                         .wants_norms = run_.checked().wants_gradient_norms(),
                         .model_updates = saved_.updates,
                         .numbers = saved_.numbers};
    for (std::uint32_t replica = 0; replica < plan.work.size(); ++replica) {
      const NodeId node = plan.nodes[replica];
      if (replica + 1 == plan.nodes.size() || plan.nodes[replica + 1] != node) {
        request.nodes.push_back(node);
        request.ends.push_back(replica + 1);
      }
      if (spec().keeps_state && !provide_state(plan.work[replica], node)) request.fresh.push_back(replica);
    }
    const std::set<NodeId> busy(request.nodes.begin(), request.nodes.end());
    for (const NodeList::Entry& entry : run_.nodes().entries()) {
      if (!busy.contains(entry.peer.id)) request.nodes.push_back(entry.peer.id);
    }
    // Sending every node the lists in each round would cost the square of their number.
    const Layout layout{run_.nodes().generation(), request.nodes, request.ends};
    if (std::exchange(layout_sent_, layout) == layout) {
      request.nodes.clear();
      request.ends.clear();
    }
    for (std::size_t i = 0; i < layout.nodes.size(); ++i) {
      request.own = {request.own.end, i < layout.ends.size() ? layout.ends[i] : request.own.end};
      const std::span own = request.own.of(std::span(plan.work));
      request.work.assign(own.begin(), own.end());
      run_.ask(layout.nodes[i], {Role::model}, request);
    }
    return request;
  }

  /// Returns false if the replica has no state anywhere.
  bool provide_state(ReplicaWork& work, NodeId node) {
    if (keepers_.contains(work.id) && keepers_.at(work.id) == node) return true;
    const bool has_state = keepers_.contains(work.id) || saved_.replicas.contains(work.id);
    if (has_state) {
      send_state(work, work.id, node);
    } else if (spec().makes_model_on_demand && !(keepers_.empty() && saved_.replicas.empty())) {
      // The model may be from long ago.
      send_state(work, keepers_.empty() ? saved_.replicas.begin()->first : keepers_.begin()->first, node);
    }
    return has_state;
  }

  void send_state(ReplicaWork& work, ReplicaId whose, NodeId node) {
    work.awaits = whose;
    if (keepers_.contains(whose))
      return run_.context().tell(keepers_.at(whose), {Role::model}, SendReplica{run_.round(), whose, node});
    run_.context().tell(node, {Role::model}, ReplicaCopy{run_.round(), whose, saved_.replicas.at(whose)});
  }

  void record_model(std::vector<Reply<RoundReport>>& reports, bool is_finite) {
    RoundReport& own = reports[0].body;
    ModelState state = is_finite ? own.state : run_.tracker().state();
    state.step = own.state.step;
    run_.tracker().set_state(std::move(state));
    if (!is_finite) return;
    has_changed_model_ |= own.has_new_weights;
    saved_.numbers = std::move(own.numbers);
    // Unless the method has stepped the model's optimizer itself, that counts as far on as the furthest replica's.
    std::uint64_t most_updates = 0;
    for (const auto& [node, report] : reports) most_updates = std::max(most_updates, report.most_updates);
    saved_.updates = own.model_updates != saved_.updates ? own.model_updates : saved_.updates + most_updates;
  }

  void commit_steps(const RoundPlan& plan, std::vector<Reply<RoundReport>>& reports, bool is_finite) {
    std::optional<RoundCost> cost;
    std::map<std::uint64_t, LocalStep> steps;
    for (auto& [node, report] : reports) {
      // Moving a replica's state would cost more than a slow node does.
      if (spec().keeps_state) report.cost.portion_seconds = 0;
      run_.add_cost(node, report.cost, cost);
      steps.merge(report.steps);
    }
    const TakenStep timed = run_.timed_step(cost.value(), run_.take_training_seconds(), steps.size());
    for (auto& [number, local] : steps) {
      const bool is_last = number == plan.steps.end;
      TakenStep step = timed;
      step.event.samples = local.training.samples;
      step.event.lr = local.lr;
      step.event.skipped = is_finite || local.fault ? local.fault : NonFinite{spec().name, "update"};
      step.event.bytes_sent = is_last ? cost->bytes_sent : 0;
      step.event.gradient_norms = std::move(local.norms);
      step.training = std::move(local.training);
      // Nothing is saved or evaluated within a round.
      step.after = is_last ? plan.after : DataPosition{.epoch = run_.progress().data.epoch};
      run_.commit(std::move(step));
    }
  }

  /// A method with a mistake must not end well with the first weights.
  void check_that_it_trained() {
    const StopReason reason = run_.stopping()->reason;
    if (has_changed_model_ || run_.job().resume || run_.progress().updates == 0) return;
    if (reason == StopReason::finished || reason == StopReason::early_stopping)
      run_.fail(fmt::format("{} never changed the model; combine must assign round.model().weights, or call round.step",
                            spec().name));
  }

  [[nodiscard]] bool needs_model() const {
    if (run_.tracker().state().step == run_.progress().step) return false;
    return !run_.is_ending() || (run_.stopping()->reason == StopReason::cancelled && !run_.has_announced_the_end() &&
                                 !has_tried_when_cancelled_ && run_.nodes().is_settled());
  }

  /// Also if its node has come back, and so may have missed a commit. On a successor that has yet to commit a round, a
  /// node counts only if it holds the same record.
  [[nodiscard]] bool has_lost_its_replicas(NodeId keeper) const {
    const NodeList::Entry* entry = run_.nodes().find(keeper);
    if (entry == nullptr) return true;
    return keepers_generation_ ? entry->generation_before >= *keepers_generation_ : !entry->has_record;
  }

  void forget_lost_replicas() {
    const std::size_t lost =
        std::erase_if(keepers_, [&](const auto& keeper) { return has_lost_its_replicas(keeper.second); });
    if (lost > 0 && saved_.replicas.empty())
      run_.node().log.warn("the state of {} went with its node", counted(lost, "replica"));
  }

  void warn_of_spare_trainers() const {
    const std::uint32_t trainers = run_.nodes().trainers();
    if (trainers <= spec().replicas || run_.job().steps == 0 || run_.checked().local[0]) return;
    run_.node().log.warn("the job has work for {} at once, which leaves {}", counted(spec().replicas, "trainer"),
                         counted(trainers - spec().replicas, "spare trainer"));
  }

  Coordinator& run_;
  CheckedMethod method_;
  /// Its replicas are copies for a checkpoint or from one, until the next round.
  SavedMethod saved_;
  /// The node that has each replica's state.
  std::map<ReplicaId, NodeId> keepers_;
  std::optional<std::uint64_t> keepers_generation_;
  std::map<NodeId, Idle> idle_;
  Layout layout_sent_;
  std::uint64_t steps_in_flight_ = 0;
  bool has_started_ = false;
  bool has_changed_model_ = false;
  bool has_tried_when_cancelled_ = false;
};

}  // namespace

std::unique_ptr<Driver> make_method_driver(Coordinator& coordinator, const CheckedMethod& method,
                                           const SavedMethod& saved) {
  return std::make_unique<MethodDriver>(coordinator, method, saved);
}

}  // namespace troupe
