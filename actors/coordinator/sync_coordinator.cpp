// Every step is a transaction. Nodes compute the next state beside the current one and report; only when all have
// reported does the coordinator commit. So all nodes always hold the same committed state, and when one is lost the
// round is simply begun again among the rest.

#include <fmt/format.h>

#include <algorithm>

#include "actors/cast.hpp"
#include "actors/coordinator/coordinator.hpp"

namespace troupe {
namespace {

class SyncCoordinator final : public Coordinator {
 public:
  explicit SyncCoordinator(const Casting& casting) : Coordinator(casting) {}

  using Coordinator::on;

  void on(FirstState& first) { begin_with(std::move(first.state)); }

  void on(BrokenExchange& broken) {
    constexpr int most_tries = 3;
    if (!round_ || broken.round != round_->number) return;
    const std::string cause = fmt::format("NCCL failed on {}: {}", name_of(from().peer), broken.cause);
    if (++broken_exchanges_ == most_tries) return void(fail(cause));
    node().log.warn("{}; connecting again", cause);
    give_up_step(true);
    members().unsettle();
  }

  void on(StepReport& report) {
    if (!round_ || report.round != round_->number) return;
    Dealer::note_pace(from(), report.portion_seconds);
    round_->reports[from().peer.rank] = std::move(report);
    if (round_->reports.size() == round_->deal.hands.size()) commit_step();
  }

 private:
  struct Round {
    std::uint64_t number = 0;
    Deal deal{};
    double lr = 0;
    /// By rank.
    std::map<std::uint32_t, StepReport> reports{};
  };

  void handle(Envelope& envelope) override { dispatch(*this, envelope); }
  [[nodiscard]] bool is_in_a_step() const override { return round_.has_value(); }

  void give_up_step(bool will_repeat) override {
    if (round_ && will_repeat) ledger().record_repeats(1);
    round_.reset();
  }

  // Nodes compare their weights before a checkpoint.
  [[nodiscard]] bool has_reached(Goal goal) const override {
    return goal != Goal::checkpoint || is_ending() || members().entries().size() == 1 ||
           compared_at() == ledger().progress().step;
  }
  bool work_towards(Goal /*goal*/) override { return evaluate(Purpose::comparison); }

  void keep_best() override { broadcast(Role::replica, KeepBest{}); }
  /// A longer run would not have evaluated here, so checkpoints must not know of it.
  void before_last_evaluation() override { last_checkpoint_ = ledger().checkpoint(); }
  Checkpoint take_checkpoint() override { return last_checkpoint_ ? *last_checkpoint_ : ledger().checkpoint(); }

  bool train() override {
    const Progress& progress = ledger().progress();
    const std::uint64_t left = dealer().samples_left(progress.data);
    if (checked().stream) {
      const bool is_short = left < job().batch && !dealer().is_complete();
      if (!is_overdue(is_short ? left : 0) && is_short) return false;
    }
    if (left == 0) return skip_rest_of_epoch();
    Deal deal = dealer().step(progress.step + 1, progress.data);
    const std::vector<Deal> next = dealer().steps_after(progress.step + 1, deal);

    const Rates rates = ledger().rates(dealer().total_steps());
    Step step{.round = new_number(),
              .slices = deal.busy_nodes,
              .update_count = rates.count,
              .lr = rates.lr,
              .weight_decay = rates.weight_decay,
              .hyperparameters = ledger().hosts_hyperparameters(),
              .wants_norms = std::ranges::any_of(checked().listeners, &ListenerSpec::wants_gradient_norms)};
    for (const auto& [peer, hand] : deal.hands) step.nodes.push_back(peer);
    for (const auto& [peer, hand] : deal.hands) {
      step.work = hand;
      step.next.clear();
      for (const Deal& later : next) step.next.push_back(later.hand_of(peer));
      tell(peer, Role::replica, step);
    }
    round_ = {.number = step.round, .deal = std::move(deal), .lr = step.lr};
    return true;
  }

  void commit_step() {
    Round round = std::move(*round_);
    round_.reset();
    StepReport& own = round.reports.at(0);
    for (const auto& [rank, report] : round.reports) {
      // Only the node that holds the bad term knows the trainer.
      if (report.fault && (!own.fault || own.fault->actor == "optimizer")) own.fault = report.fault;
      own.take_in(report);
      own.scoring += report.own_scoring;
    }
    broken_exchanges_ = 0;
    broadcast(Role::replica, Commit{round.number, !own.fault});
    ModelState state = own.fault ? ledger().state() : own.state;
    state.step = ledger().progress().step + 1;
    ledger().set_state(std::move(state));
    const double seconds = take_training_seconds();
    announce(ledger().record_step(
        {.event = {.samples = round.deal.samples,
                   .lr = round.lr,
                   .skipped = std::move(own.fault),
                   .compute_seconds = own.compute_seconds,
                   .exchange_seconds = own.exchange_seconds,
                   .wait_seconds = std::max(seconds - own.compute_seconds - own.exchange_seconds, 0.0),
                   .nodes = static_cast<std::uint32_t>(round.deal.hands.size()),
                   .bytes_sent = own.bytes_sent,
                   .elapsed_seconds = elapsed_seconds(),
                   .gradient_norms = std::move(own.norms)},
         .training = std::move(own.training),
         .scoring = std::move(own.scoring),
         .after = std::move(round.deal.after),
         .seconds = seconds}));
  }

  std::optional<Round> round_;
  /// Since the last step.
  int broken_exchanges_ = 0;
  std::optional<Checkpoint> last_checkpoint_;
};

}  // namespace

std::shared_ptr<Actor> make_sync_coordinator(const Casting& casting) {
  return std::make_shared<SyncCoordinator>(casting);
}

}  // namespace troupe
