// A round is a transaction, as a step of sync averaging is. Listeners hear of its steps once it has been committed.

#include <algorithm>
#include <set>

#include "actors/cast.hpp"
#include "actors/coordinator/coordinator.hpp"
#include "actors/local/plans.hpp"
#include "core/text.hpp"
#include "storage/checkpoint.hpp"

namespace troupe {
namespace {

class LocalCoordinator final : public Coordinator {
 public:
  explicit LocalCoordinator(const Casting& casting) : Coordinator(casting), replicas_(checked().replicas.value()) {
    if (job().resume) gathered_ = CheckpointContents::of(*job().resume).replicas;
  }

  using Coordinator::on;

  void on(FirstState& first) { begin_with(std::move(first.state)); }

  void on(LocalReport& report) {
    if (!round_ || report.node.round != round_->number) return;
    // Moving a state would cost more than a slow node does.
    if (!replicas_.keep_states()) Dealer::note_pace(from(), report.node.portion_seconds);
    round_->taken.merge(report.steps);
    round_->reports[from().peer.rank] = std::move(report.node);
    if (round_->reports.size() == round_->deal.hands.size()) commit_round();
  }

  void on(Handed& handed) {
    if (handed.round != gathering_) return;
    gathered_[handed.replica] = std::move(handed.state);
    if (has_gathered()) gathering_.reset();
  }

 private:
  struct Round {
    std::uint64_t number = 0;
    Range steps{};
    Deal deal{};
    std::vector<Outset> outsets{};
    /// By rank, and by step.
    std::map<std::uint32_t, StepReport> reports{};
    std::map<std::uint64_t, LegStep> taken{};
  };

  void handle(Envelope& envelope) override { dispatch(*this, envelope); }
  [[nodiscard]] bool is_in_a_step() const override { return round_ || gathering_; }

  void give_up_step(bool will_repeat) override {
    if (round_ && will_repeat) ledger().record_repeats(round_->steps.size());
    round_.reset();
    gathering_.reset();
    forget_absent_keepers();
  }

  [[nodiscard]] bool has_mean() const {
    return is_ending() ? !has_last_work() : ledger().state().step == ledger().progress().step;
  }

  /// A cancelled run of gossip tries once, since its last mean may be long ago.
  [[nodiscard]] bool has_last_work() const override {
    return replicas_.travels == Travels::gossip && stopping()->reason == StopReason::cancelled &&
           !has_announced_the_end() && !has_tried_last_mean_ && !keepers_.empty() && members().is_settled() &&
           !stage().stop_token().stop_requested();
  }

  [[nodiscard]] bool has_gathered() const {
    return std::ranges::all_of(keepers_, [&](const auto& keeper) { return gathered_.contains(keeper.first); });
  }

  [[nodiscard]] bool has_reached(Goal goal) const override {
    if (goal == Goal::steady) return unheard_.empty();
    if (goal != Goal::checkpoint) return has_mean();
    const bool has_compared =
        is_ending() || members().entries().size() == 1 || compared_at() == ledger().progress().step;
    return has_mean() && has_gathered() && has_compared;
  }

  bool work_towards(Goal goal) override {
    if (goal == Goal::steady) return announce(record_next_step());
    if (!has_mean()) return take_mean();
    forget_absent_keepers();
    if (has_gathered()) return has_reached(goal) || evaluate(Purpose::comparison);
    gathering_ = new_number();
    for (const auto& [replica, keeper] : keepers_) {
      if (!gathered_.contains(replica))
        tell(keeper, Role::replica, Hand{*gathering_, replica, false, coordinator_node, Role::coordinator});
    }
    return true;
  }

  bool take_mean() {
    has_tried_last_mean_ = is_ending();
    if (is_ending()) before_the_end();
    return begin_round({ledger().progress().step, ledger().progress().step});
  }

  void keep_best() override { broadcast(Role::replica, KeepBest{}); }
  /// A longer run would not have evaluated here, so checkpoints must not know of it.
  void before_last_evaluation() override { last_checkpoint_ = ledger().checkpoint(); }

  Checkpoint take_checkpoint() override {
    CheckpointContents contents = CheckpointContents::of(last_checkpoint_ ? *last_checkpoint_ : ledger().checkpoint());
    contents.replicas = gathered_;
    return std::move(contents).sealed();
  }

  // An aborted run's state is still that of its last round's end.
  void before_the_end() override {
    while (!unheard_.empty()) record_next_step();
  }

  bool train() override { return begin_round(round_after(checked(), ledger().progress().step)); }

  void forget_absent_keepers() {
    const std::size_t lost =
        std::erase_if(keepers_, [&](const auto& keeper) { return members().find(keeper.second) == nullptr; });
    if (lost > 0 && gathered_.size() < replicas_.count)
      node().log.warn("the state of {} went with its node", counted(lost, "replica"));
  }

  bool begin_round(Range steps) {
    forget_absent_keepers();
    const Progress& progress = ledger().progress();
    round_ = {.number = new_number(), .steps = steps, .deal = dealer().replicas(steps.end)};
    plan_outsets();
    LocalRound local{
        .step = {.round = round_->number,
                 .slices = round_->deal.busy_nodes,
                 .hyperparameters = progress.changes,
                 .wants_norms = std::ranges::any_of(checked().listeners, &ListenerSpec::wants_gradient_norms)},
        .steps = steps,
        .updates = progress.updates,
        .total_steps = dealer().total_steps(),
        .earlier_rounds = progress.local.rounds,
        .local_updates = progress.local.updates};
    for (const auto& [peer, hand] : round_->deal.hands) local.step.nodes.push_back(peer);
    for (const auto& [peer, hand] : round_->deal.hands) {
      const std::span own = hand.mine.of(std::span(round_->outsets));
      local.step.work = hand;
      local.outsets.assign(own.begin(), own.end());
      tell(peer, Role::replica, local);
    }
    return true;
  }

  /// Also sends for the states and gifts that the replicas need.
  void plan_outsets() {
    std::vector<Outset>& outsets = round_->outsets;
    const std::map<std::uint32_t, NodeId> places = places_in(round_->deal);
    const std::vector<double>& shares = ledger().progress().local.shares;
    for (const auto& [replica, place] : places) {
      Outset& outset = outsets.emplace_back(Outset{.share = replica < shares.size() ? shares[replica] : 0});
      if (keepers_.contains(replica) && keepers_.at(replica) == place) {
        outset.state = Outset::State::kept;
      } else if (keepers_.contains(replica) || gathered_.contains(replica)) {
        outset.state = Outset::State::handed;
        send_for(replica, false, place);
      }
    }
    if (replicas_.travels != Travels::gossip) return;
    const bool is_first = std::ranges::count(outsets, Outset::State::fresh, &Outset::state) == replicas_.count;
    restore_lost(outsets);
    if (round_->steps.size() > 0 && !is_first) draw_gifts(checked(), round_->steps.begin, outsets);
    std::set<std::pair<std::uint32_t, NodeId>> asked;
    for (const auto& [replica, place] : places) {
      for (const auto& [giver, share] : outsets[replica].gifts) {
        if (asked.emplace(giver, place).second) send_for(giver, true, place);
      }
    }
  }

  void send_for(std::uint32_t replica, bool is_gift, NodeId to) {
    if (keepers_.contains(replica))
      return tell(keepers_.at(replica), Role::replica, Hand{round_->number, replica, is_gift, to});
    Handed handed{round_->number, replica, is_gift, gathered_.at(replica)};
    if (is_gift) handed.state.slots.clear();
    tell(to, Role::replica, std::move(handed));
  }

  static std::map<std::uint32_t, NodeId> places_in(const Deal& deal) {
    std::map<std::uint32_t, NodeId> places;
    for (const auto& [peer, hand] : deal.hands) {
      for (std::uint64_t replica = hand.mine.begin; replica < hand.mine.end; ++replica)
        places[static_cast<std::uint32_t>(replica)] = peer;
    }
    return places;
  }

  void commit_round() {
    Round round = std::move(*round_);
    round_.reset();
    broadcast(Role::replica, Commit{round.number});
    StepReport& own = round.reports.at(0);
    for (const auto& [rank, report] : round.reports) own.take_in(report);
    ledger().set_state(own.state);
    if (replicas_.keep_states()) keepers_ = places_in(round.deal);
    gathered_.clear();

    LocalProgress local = ledger().progress().local;
    local.shares.clear();
    for (const Outset& outset : round.outsets) {
      if (replicas_.travels != Travels::gossip) break;
      local.shares.push_back(outset.share);
      for (const auto& [giver, share] : outset.gifts) local.shares.back() += share;
    }
    std::vector<std::uint64_t> updates(replicas_.count);
    for (auto& [step, taken] : round.taken) {
      if (!taken.fault) taken.fault = own.fault;
      if (!taken.fault && taken.training.weight > 0) ++updates[(step - round.steps.begin - 1) % replicas_.count];
    }
    local.updates += std::ranges::max(updates);
    local.rounds += std::ranges::max(updates) > 0 ? 1 : 0;
    ledger().record_replicas(std::move(local));
    if (round.steps.size() > 0) queue_steps(round);
  }

  /// Each gets an equal part of the round's time.
  void queue_steps(Round& round) {
    const StepReport& own = round.reports.at(0);
    const auto count = static_cast<double>(round.steps.size());
    const double seconds = take_training_seconds();
    for (auto& [step, taken] : round.taken) {
      unheard_.push_back(
          {.event = {.samples = taken.training.samples,
                     .lr = taken.lr,
                     .skipped = std::move(taken.fault),
                     .compute_seconds = own.compute_seconds / count,
                     .exchange_seconds = own.exchange_seconds / count,
                     .wait_seconds = std::max(seconds - own.compute_seconds - own.exchange_seconds, 0.0) / count,
                     .nodes = static_cast<std::uint32_t>(round.deal.hands.size()),
                     .bytes_sent = step == round.steps.end ? own.bytes_sent : 0,
                     .elapsed_seconds = elapsed_seconds(),
                     .gradient_norms = std::move(taken.norms)},
           .training = std::move(taken.training),
           .after = position_after(checked(), step),
           .seconds = seconds / count});
    }
  }

  StepEvent record_next_step() {
    StepEvent event = ledger().record_step(std::move(unheard_.front()));
    unheard_.pop_front();
    return event;
  }

  const CheckedReplicas& replicas_;
  std::optional<Round> round_;
  std::deque<TakenStep> unheard_;
  /// By replica: the node that has its state, and any copy of that for a checkpoint or from one.
  std::map<std::uint32_t, NodeId> keepers_;
  std::map<std::uint32_t, ReplicaState> gathered_;
  std::optional<std::uint64_t> gathering_;
  std::optional<Checkpoint> last_checkpoint_;
  bool has_tried_last_mean_ = false;
};

}  // namespace

std::shared_ptr<Actor> make_local_coordinator(const Casting& casting) {
  return std::make_shared<LocalCoordinator>(casting);
}

}  // namespace troupe
