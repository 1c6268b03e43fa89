// Takes the node's replicas through each round, each trainer's one after another, and then runs `combine`.

#include <fmt/format.h>

#include <list>

#include "actors/scorer.hpp"
#include "actors/topologies/local/replica_run.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

class MethodRunner final : public Scorer {
 public:
  MethodRunner(const ActorArgs& args, CheckedMethod method)
      : Scorer(args, method.spec.name), method_(std::move(method)) {
    handle<RoundRequest, SendReplica, ReplicaCopy, Sent, Shared, Averaged, Commit>(this);
  }

  using Scorer::on;

  // No round spans two generations, and a coordinator that has restarted numbers its rounds anew.
  void on(Roster& roster) override {
    Scorer::on(roster);
    begin_round(0);
    inboxes_.clear();
  }

  void on(RoundRequest& request) {
    begin_round(request.round);
    if (!request.nodes.empty()) layout_ = {request.nodes, request.ends};
    std::tie(request.nodes, request.ends) = layout_;
    active_ = std::make_shared<Active>(node(), method_, constants_, std::move(request), state());
    active_->since = active_->began = context().now();
    check_for_idleness_later();
    begin_replicas();
  }

  void on(SendReplica& request) {
    const method::State& state = kept_.at(request.id);
    for (const auto* vectors : {&state.optimizer, &state.vectors}) {
      for (const method::Vector& vector : *vectors) count_bytes(request.round, request.node, vector);
    }
    count_bytes(request.round, request.node, state.weights);
    tell(request.node, request.role, ReplicaCopy{request.round, request.id, state});
  }

  // Another node may be a round ahead of this one's link to the leader, so these wait in an inbox.

  void on(ReplicaCopy& copy) {
    inboxes_[copy.round].states[copy.id] = std::move(copy.state);
    if (is_active(copy.round)) begin_replicas();
  }

  void on(Sent& sent) {
    ++inboxes_[sent.round].counts.received[sender()];
    inboxes_[sent.round].vectors[sent.key] = std::move(sent.values);
    for (std::uint32_t trainer = 0; is_active(sent.round) && trainer < active_->queues.size(); ++trainer)
      run_next(trainer);
  }

  void on(Shared& shared) {
    const std::uint64_t number = shared.round;
    inboxes_[number].shared[shared.replica] = std::move(shared);
    if (is_active(number)) finish_gathering();
  }

  void on(Computed& computed) override {
    if (!is_active(computed.round)) return Scorer::on(computed);
    const std::uint32_t trainer = computed.local_trainer;
    active_->queues.at(trainer).replicas.front().provide(std::move(computed));
    advance(trainer);
  }

  void on(Averaged& sum) {
    if (!is_active(sum.round)) return;
    inbox().bytes_sent += sum.bytes_sent;
    active_->run.provide(std::move(sum));
    combine();
  }

  void on(Commit& commit) {
    if (!is_active(commit.round)) return;
    ModelState next = commit.apply ? active_->report.state : state();
    next.step = active_->report.state.step;
    // The clock may decide when a round without batches comes, so it must not change how the replicas go on.
    kept_ = std::move(commit.apply && request().steps.size() > 0 ? active_->last_states : active_->first_states);
    active_.reset();
    adopt(next);
  }

 private:
  /// One trainer's replicas. If it is busy, that is with the first.
  struct Queue {
    std::list<ReplicaRun> replicas;
    std::vector<PartialSum> sums;
    bool is_busy = false;
  };

  /// The round in progress. Tasks hold it too, since it may be cancelled while they run.
  struct Active {
    Active(const Node& node, const CheckedMethod& method, ConstantVectors& constants, RoundRequest request,
           ModelState state)
        : run(node, method, constants, std::move(request), std::move(state)) {}

    RoundRun run;
    std::vector<Queue> queues;
    bool has_begun = false;
    std::size_t replicas_left = 0;
    bool is_combining = false;
    bool is_gathering = false;
    bool has_unused_sums = false;
    ReplicaStates first_states;
    ReplicaStates last_states;
    std::vector<Shared> shared;
    RoundReport report;
    Time began;
    /// When it last went from computing to waiting, or back.
    Time since;
  };

  struct Inbox {
    ReplicaStates states;
    std::map<SentKey, method::Vector> vectors;
    std::map<std::uint32_t, Shared> shared;
    Idle counts;
    std::uint64_t bytes_sent = 0;
  };

  void forget_round() override {
    active_.reset();
    inboxes_.erase(inboxes_.begin(), inboxes_.lower_bound(round()));
  }

  std::function<void()> remember() override {
    return [this, kept = kept_] { kept_ = kept; };
  }

  [[nodiscard]] bool is_active(std::uint64_t number) const { return active_ && number == round(); }
  [[nodiscard]] const RoundRequest& request() const { return active_->run.request(); }
  Inbox& inbox() { return inboxes_[round()]; }
  /// A cancelled run still makes its model, in a round without batches.
  [[nodiscard]] TaskKind task_kind() const {
    return request().steps.size() > 0 ? TaskKind::compute : TaskKind::callback;
  }
  double take_seconds() { return Seconds(context().now() - std::exchange(active_->since, context().now())).count(); }

  void count_bytes(std::uint64_t number, NodeId to, const method::Vector& vector) {
    if (to != context().node()) inboxes_[number].bytes_sent += vector.size() * sizeof(float);
  }

  // Replicas

  void begin_replicas() {
    const auto has_state = [&](const ReplicaWork& work) {
      return !work.awaits || inbox().states.contains(*work.awaits);
    };
    if (active_->has_begun || !std::ranges::all_of(request().work, has_state)) return;
    active_->has_begun = true;
    active_->report.cost.exchange_seconds = take_seconds();
    const Range own = request().own;
    active_->replicas_left = own.size();
    active_->queues = std::vector<Queue>(std::min<std::uint64_t>(node().placement.trainers, own.size()));
    for (std::uint32_t trainer = 0; trainer < active_->queues.size(); ++trainer) {
      Queue& queue = active_->queues[trainer];
      const Range part = own.part(trainer, active_->queues.size());
      for (auto index = static_cast<std::uint32_t>(part.begin); index < part.end; ++index) {
        const ReplicaWork& work = request().work.at(index - own.begin);
        std::optional<method::State> state;
        if (!active_->run.is_fresh(index)) {
          state = active_->first_states[work.id] = (work.awaits ? inbox().states : kept_).at(work.id);
        } else if (work.awaits) {
          state = {.weights = inbox().states.at(*work.awaits).weights};
        }
        queue.replicas.emplace_back(active_->run, index, std::move(state), queue.sums);
      }
      run_next(trainer);
    }
    if (own.size() == 0) combine();
  }

  /// Goes on with the first of the trainer's replicas that is not waiting for another.
  void run_next(std::uint32_t trainer) {
    Queue& queue = active_->queues[trainer];
    if (queue.is_busy) return;
    const auto next = std::ranges::find_if(queue.replicas, [&](const ReplicaRun& replica) {
      return !replica.awaited() || inbox().vectors.contains(*replica.awaited());
    });
    if (next == queue.replicas.end()) return;
    if (next->awaited()) next->provide(std::move(inbox().vectors.extract(*next->awaited()).mapped()));
    queue.replicas.splice(queue.replicas.begin(), queue.replicas, next);
    queue.is_busy = true;
    advance(trainer);
  }

  void advance(std::uint32_t trainer) {
    ReplicaRun& replica = active_->queues[trainer].replicas.front();
    offload({.worker = {ThreadRole::trainer, trainer},
             .kind = task_kind(),
             .step = replica.step_number(),
             .work = [keep = active_, &replica] { replica.advance(); },
             .done = unless_cancelled([this, trainer] { serve(trainer); })});
  }

  /// Does what the trainer's replica has stopped for.
  void serve(std::uint32_t trainer) {
    Queue& queue = active_->queues[trainer];
    ReplicaRun& replica = queue.replicas.front();
    for (Sent& sent : replica.take_sent()) {
      const NodeId to =
          request().nodes.at(std::ranges::upper_bound(request().ends, sent.key.to) - request().ends.begin());
      ++inbox().counts.sent[to];
      count_bytes(round(), to, sent.values);
      tell(to, Role::model, std::move(sent));
    }
    if (std::optional<Work> work = replica.take_work()) {
      work->trainer = first_trainer() + trainer;
      work->reply_to = id();
      return tell({Role::trainer, trainer}, std::move(*work));
    }
    queue.is_busy = false;
    if (!replica.has_ended()) return run_next(trainer);
    collect(replica);
    queue.replicas.pop_front();
    if (--active_->replicas_left > 0) return run_next(trainer);
    RoundCost& cost = active_->report.cost;
    cost.compute_seconds = take_seconds();
    cost.portion_seconds =
        cost.compute_seconds * static_cast<double>(active_->queues.size()) / static_cast<double>(request().own.size());
    combine();
  }

  void collect(ReplicaRun& replica) {
    ReplicaRun::Outcome& outcome = replica.outcome();
    RoundReport& report = active_->report;
    report.steps.merge(outcome.steps);
    report.most_updates = std::max(report.most_updates, outcome.updates);
    report.has_overflowed |= !outcome.is_finite;
    active_->has_unused_sums |= outcome.has_given_to_reduce;
    active_->shared.push_back(std::move(outcome.shared));
    if (method_.spec.keeps_state)
      active_->last_states[request().work.at(replica.index() - request().own.begin).id] = std::move(outcome.state);
  }

  // Combining

  void combine() {
    active_->report.cost.exchange_seconds += take_seconds();
    active_->is_combining = true;
    offload({.kind = task_kind(),
             .step = request().steps.end,
             .work = [active = active_] { active->run.advance(); },
             .done = unless_cancelled([this] {
               active_->is_combining = false;
               active_->report.cost.compute_seconds += take_seconds();
               if (active_->run.has_ended()) return report();
               active_->run.sum_size() ? begin_reducing(*active_->run.sum_size()) : begin_gathering();
             })});
  }

  void begin_reducing(std::size_t size) {
    active_->has_unused_sums = false;
    Computed own{round()};
    std::uint64_t given = 0;
    for (Queue& queue : active_->queues) std::ranges::move(queue.sums, std::back_inserter(own.terms));
    for (const PartialSum& term : own.terms) {
      require(term.gradient.size() == size, "reduce: a replica gave {} floats, not {}", term.gradient.size(), size);
      given += term.portions.size();
    }
    require(given == request().own.size(), "reduce: every replica must call give_to_reduce");
    require(size > 0, "reduce: the size must be above 0");
    const Assignment work{.step = request().steps.end, .mine = request().own, .portions = active_->run.replicas()};
    const auto slices = static_cast<std::uint32_t>(request().ends.size());
    tell({Role::averager}, Reduce{round(), work, request().nodes, slices, {{0, size}}, task_kind()});
    if (given > 0) tell({Role::averager}, std::move(own));
  }

  void begin_gathering() {
    active_->is_gathering = true;
    for (const Shared& shared : std::exchange(active_->shared, {})) {
      for (const NodeId peer : request().nodes) {
        count_bytes(round(), peer, shared.values);
        tell(peer, Role::model, shared);
      }
    }
    finish_gathering();
  }

  void finish_gathering() {
    if (!active_->is_gathering || inbox().shared.size() < active_->run.replicas()) return;
    active_->is_gathering = false;
    active_->run.provide(std::move(inbox().shared));
    combine();
  }

  void report() {
    require(!active_->has_unused_sums, "a replica gave to reduce, but combine did not reduce in that round");
    active_->run.report(active_->report);
    active_->report.round = round();
    active_->report.cost.bytes_sent = inbox().bytes_sent;
    const ModelState next = active_->report.state;
    tell_coordinator(std::exchange(active_->report, {.state = next}));
  }

  // A host's method may wait for something that never comes.

  void check_for_idleness_later() {
    static constexpr Seconds period{5};
    if (std::exchange(will_check_, true)) return;
    set_timer(period, [this] {
      will_check_ = false;
      if (!active_) return;
      check_for_idleness_later();
      const bool is_busy =
          !active_->has_begun || active_->is_combining || std::ranges::any_of(active_->queues, &Queue::is_busy);
      if (!is_busy && context().now() - active_->began >= period) report_idleness();
    });
  }

  void report_idleness() {
    Idle idle = inbox().counts;
    idle.round = round();
    idle.calls = active_->run.calls();
    for (const Queue& queue : active_->queues) {
      if (queue.replicas.empty()) continue;
      const SentKey awaited = queue.replicas.front().awaited().value();
      idle.waits_for =
          fmt::format("replica {} waits for a vector that replica {} has not sent", awaited.to, awaited.from);
    }
    tell_coordinator(std::move(idle));
  }

  CheckedMethod method_;
  ConstantVectors constants_{node()};
  ReplicaStates kept_;
  /// The last request's `nodes` and `ends`.
  std::pair<std::vector<NodeId>, std::vector<std::uint32_t>> layout_;
  std::shared_ptr<Active> active_;
  /// By round.
  std::map<std::uint64_t, Inbox> inboxes_;
  bool will_check_ = false;
};

}  // namespace

std::shared_ptr<Actor> make_method_runner(const ActorArgs& args, const CheckedMethod& method) {
  return std::make_shared<MethodRunner>(args, method);
}

}  // namespace troupe
