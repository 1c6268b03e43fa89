// Every step is a transaction. Nodes compute the next state beside the current one and report; only when all have
// reported does the coordinator commit. So all nodes always hold the same committed state, and when one is lost the
// round is simply begun again among the rest. After each message, `act` works out the one thing to do next.

#include <fmt/format.h>

#include <algorithm>

#include "actors/cast.hpp"
#include "actors/coordinator/audience.hpp"
#include "actors/coordinator/doorkeeper.hpp"
#include "actors/coordinator/ledger.hpp"
#include "actors/tree.hpp"
#include "core/text.hpp"
#include "storage/checkpoint.hpp"

namespace troupe {
namespace {

class Coordinator final : public Actor {
 public:
  explicit Coordinator(const Casting& casting)
      : Actor(casting, "coordinator"),
        ledger_(checked()),
        doorkeeper_(stage(), node(), ledger_),
        dealer_(checked(), members()),
        audience_(stage(), checked(), members()),
        // Nodes may still hold work from a coordinator before this one.
        last_round_(static_cast<std::uint64_t>(stage().now().time_since_epoch().count())) {}

  void on(FirstState& first) {
    ledger_.begin(std::move(first.state));
    has_state_ = true;
  }

  void on(Hello& hello) {
    if (phase_ != Phase::over) doorkeeper_.consider(sender(), hello);
  }

  void on(Ready& ready) {
    const bool had_state = from().has_state;
    members().confirm(sender(), ready.generation);
    if (!had_state && from().has_state) audience_.welcome(sender(), ledger_.start_event(dealer_.total_steps()));
  }

  void on(LostPeer& lost) {
    if (phase_ > Phase::training || !doorkeeper_.handle_loss(sender(), lost) || !round_) return;
    if (round_->purpose == Purpose::step) ledger_.record_repeat();
    round_.reset();
  }

  void on(BrokenExchange& broken) {
    constexpr int most_tries = 3;
    if (!round_ || broken.round != round_->number) return;
    const std::string cause = fmt::format("NCCL failed on {}: {}", name_of(from().peer), broken.cause);
    if (++broken_exchanges_ == most_tries) return void(fail(cause));
    node().log.warn("{}; connecting again", cause);
    ledger_.record_repeat();
    round_.reset();
    members().unsettle();
  }

  void on(LeaveRequest& /*request*/) { from().leaving = true; }

  void on(Supply& supply) {
    from().data[0].samples = supply.train.samples;
    from().data[0].complete = supply.train.complete;
  }

  void on(StopRequest& request) { stop(request.why); }
  void on(PauseRequest& request) { paused_ = request.paused; }
  void on(SetRequest& request) { ledger_.change(request.name, request.value); }

  void on(StepReport& report) {
    if (!round_ || report.round != round_->number) return;
    Dealer::note_pace(from(), report.portion_seconds);
    round_->step_reports[from().peer.rank] = std::move(report);
    if (round_->step_reports.size() == round_->deal.hands.size()) commit_step();
  }

  void on(EvaluationReport& report) {
    if (!round_ || report.round != round_->number) return;
    round_->evaluation_reports[from().peer.rank] = std::move(report);
    if (round_->evaluation_reports.size() == round_->deal.hands.size()) finish_evaluation();
  }

  void on(Verdict& verdict) {
    for (Verdict& each : audience_.collect(std::move(verdict))) follow(each);
  }

 private:
  enum class Phase : std::uint8_t { gathering, training, telling_deciders, telling_watchers, over };
  enum class Purpose : std::uint8_t { step, validation, test, comparison };

  struct Round {
    std::uint64_t number = 0;
    Purpose purpose = Purpose::step;
    Deal deal{};
    double lr = 0;
    /// By rank.
    std::map<std::uint32_t, StepReport> step_reports{};
    std::map<std::uint32_t, EvaluationReport> evaluation_reports{};
  };

  Membership& members() { return doorkeeper_.membership(); }
  Membership::Entry& from() { return *members().find(sender()); }

  // Whatever a node that has been dropped still says is ignored.
  void receive(Envelope& envelope) override {
    const auto* letter = std::get_if<WireMessage>(&envelope.message);
    const bool is_stranger =
        letter != nullptr && !std::holds_alternative<Hello>(*letter) && members().find(sender()) == nullptr;
    if (!is_stranger) dispatch(*this, envelope);
    advance();
  }

  void advance() {
    while (act()) {
    }
  }

  /// Does the next thing, and returns whether there may be another.
  bool act() {
    if (round_ || audience_.is_deliberating() || phase_ == Phase::over) return false;
    audience_.tell_watchers();
    if (aborted_ || phase_ > Phase::training) return wind_up();
    if (!has_state_ || members().find(coordinator_node) == nullptr) return false;
    if (!doorkeeper_.assemble()) return wait_for_nodes();
    short_since_.reset();
    if (phase_ == Phase::gathering) return begin_training();
    if (ledger_.progress().evaluation_due) return evaluate(Purpose::validation);
    if (const auto epoch = ledger_.take_epoch()) return announce(*epoch);
    if (!stop_) stop_ = limit_reached();
    if (stop_ && !ledger_.is_evaluated()) return evaluate_for_the_end();
    if (!saves_.empty()) return compared_at_ == ledger_.progress().step ? save() : evaluate(Purpose::comparison);
    if (stop_) return job().test && !test_ ? evaluate(Purpose::test) : wind_up();
    if (paused_) step_began_.reset();
    return !paused_ && begin_step();
  }

  void broadcast(Role role, const WireMessage& message) {
    for (const Membership::Entry& entry : members().entries()) tell(entry.peer.id, role, message);
  }

  bool wait_for_nodes() {
    constexpr Seconds reminder_period{10};
    const std::optional<std::string> shortage = doorkeeper_.shortage();
    const std::string awaited = shortage.value_or("the nodes to connect to each other and copy the state");
    if (shortage) step_began_.reset();
    const Time now = stage().now();
    if (!short_since_ || shortage.has_value() != was_short_) short_since_ = remind_at_ = now;
    was_short_ = shortage.has_value();
    const Time deadline = after(*short_since_, node().placement.join_timeout);
    if (now >= deadline)
      return fail(fmt::format("waited {:g} s in vain for {}", node().placement.join_timeout.count(), awaited));
    if (now < remind_at_) return false;
    if (shortage || now > *short_since_) node().log.info("waiting at {} for {}", node().placement.address, awaited);
    remind_at_ = std::min(after(now, reminder_period), deadline);
    set_timer(remind_at_ - now + std::chrono::microseconds(1), [this] { advance(); });
    return false;
  }

  // Rounds

  bool begin_training() {
    const std::uint32_t trainers = members().trainers();
    const Progress& progress = ledger_.progress();
    node().log.info("{} at step {}, with {} on {}", job().resume ? "resuming" : "starting", progress.step,
                    counted(trainers, "trainer"), counted(members().entries().size(), "node"));
    if (trainers > checked().portions && job().steps != 0) {
      node().log.warn("a batch has {}, which leaves {}; raise topology.portions to use them",
                      counted(checked().portions, "portion"), counted(trainers - checked().portions, "spare trainer"));
    }
    for (const auto& [key, used] : progress.data.used) {
      const auto holds = [&](const Membership::Entry& entry) { return entry.data[0].key == key; };
      if (!checked().local[0] || used == 0 || std::ranges::any_of(members().entries(), holds)) continue;
      node().log.warn(
          "no node has the local data of which {} had been used; changed data counts as new, and is used from its "
          "start",
          counted(used, "sample"));
    }
    phase_ = Phase::training;
    began_at_ = stage().now();
    return announce(ledger_.start_event(dealer_.total_steps()));
  }

  [[nodiscard]] std::optional<Stop> limit_reached() const {
    const bool drained =
        checked().stream && dealer_.is_complete() && dealer_.samples_left(ledger_.progress().data) == 0;
    return drained ? Stop{.detail = "the streams closed"} : ledger_.limit_reached();
  }

  /// Whether streams have a whole batch, or have kept a smaller one waiting for long enough.
  bool has_batch() {
    const std::uint64_t waiting = dealer_.samples_left(ledger_.progress().data);
    if (waiting == 0) return false;
    if (waiting >= job().batch || dealer_.is_complete()) return true;
    if (!batch_deadline_) {
      batch_deadline_ = after(stage().now(), checked().stream->options().max_wait);
      set_timer(checked().stream->options().max_wait, [this] { advance(); });
    }
    return stage().now() >= *batch_deadline_;
  }

  bool begin_step() {
    if (!step_began_) step_began_ = stage().now();
    if (checked().stream && !has_batch()) return false;
    batch_deadline_.reset();
    const Progress& progress = ledger_.progress();
    if (dealer_.samples_left(progress.data) == 0) {
      if (dealer_.samples_left({}) == 0) return fail("no node has any training data");
      // The rest of the epoch was on nodes that have gone.
      ledger_.move_to({.epoch = progress.data.epoch + 1});
      return true;
    }
    Deal deal = dealer_.step(progress.step + 1, progress.data);
    const std::vector<Deal> next = dealer_.steps_after(progress.step + 1, deal);

    Step step = ledger_.next_step(dealer_.total_steps());
    step.round = ++last_round_;
    step.slices = deal.busy_nodes;
    for (const auto& [peer, hand] : deal.hands) step.nodes.push_back(peer);
    for (const auto& [peer, hand] : deal.hands) {
      step.work = hand;
      step.next.clear();
      for (const Deal& later : next) step.next.push_back(later.hand_of(peer));
      tell(peer, Role::replica, step);
    }
    round_ = {.number = step.round, .purpose = Purpose::step, .deal = std::move(deal), .lr = step.lr};
    return true;
  }

  void commit_step() {
    Round round = std::move(*round_);
    round_.reset();
    StepReport& own = round.step_reports.at(0);
    for (const auto& [rank, report] : round.step_reports) {
      // Only the node that holds the bad term knows the trainer.
      if (report.fault && (!own.fault || own.fault->actor == "optimizer")) own.fault = report.fault;
      // The slowest node waited for nobody, so its exchange is the exchange itself.
      own.compute_seconds = std::max(own.compute_seconds, report.compute_seconds);
      own.exchange_seconds = std::min(own.exchange_seconds, report.exchange_seconds);
      own.bytes_sent = std::max(own.bytes_sent, report.bytes_sent);
      own.scoring += report.own_scoring;
    }
    broken_exchanges_ = 0;
    broadcast(Role::replica, Commit{round.number, !own.fault});
    const Time now = stage().now();
    StepEvent event = ledger_.record_step(round.deal, std::move(own), Seconds(now - step_began_.value_or(now)).count());
    step_began_ = now;
    event.lr = round.lr;
    event.elapsed_seconds = Seconds(now - began_at_).count();
    if (event.nodes == 1) compared_at_ = event.step;
    announce(event);
  }

  /// A longer run would not have evaluated here, so checkpoints must not know of it.
  bool evaluate_for_the_end() {
    last_checkpoint_ = ledger_.checkpoint();
    return evaluate(Purpose::validation);
  }

  bool evaluate(Purpose purpose) {
    const Progress& progress = ledger_.progress();
    const Split split = purpose == Purpose::test ? Split::test : Split::validation;
    Deal deal = purpose == Purpose::comparison ? dealer_.nothing() : dealer_.evaluation(split, progress.step);
    Evaluate message{.round = ++last_round_,
                     .best_weights = purpose == Purpose::test && progress.best,
                     .hyperparameters = ledger_.next_step(0).hyperparameters};
    for (const auto& [peer, hand] : deal.hands) {
      message.work = hand;
      tell(peer, Role::replica, message);
    }
    round_ = {.number = message.round, .purpose = purpose, .deal = std::move(deal)};
    if (purpose != Purpose::comparison) step_began_.reset();
    return true;
  }

  void finish_evaluation() {
    const std::uint64_t step = ledger_.progress().step;
    std::vector<Term> terms;
    for (auto& [rank, report] : round_->evaluation_reports) {
      if (report.weights_hash != round_->evaluation_reports.at(0).weights_hash) {
        may_save_ = false;
        fail(
            fmt::format("the weights on node {} differ from the coordinator's after step {}; is a custom optimizer or "
                        "update_state not repeatable?",
                        rank, step));
        return;
      }
      std::ranges::move(report.terms, std::back_inserter(terms));
    }
    compared_at_ = step;
    if (round_->purpose == Purpose::comparison) return round_.reset();
    put_in_order(terms, {0, round_->deal.hands[0].second.portions});
    Tally scored = terms.empty() ? Tally{} : sum_tallies(terms).scoring;
    if (round_->purpose == Purpose::validation) scored = ledger_.tally_to_report(scored);
    const auto scores = std::make_shared<Scores>();
    offload({.step = step,
             .work = [this, scores, tally = std::move(scored)] { *scores = scores_of(checked(), tally); },
             .done =
                 [this, scores, number = round_->number] {
                   if (!round_ || round_->number != number) return;
                   if (round_->purpose == Purpose::test) test_ = *scores;
                   if (round_->purpose == Purpose::validation) announce(ledger_.record_evaluation(*scores));
                   round_.reset();
                   advance();
                 }});
  }

  // Listeners

  bool announce(const Event& event) {
    audience_.tell_deciders(event);
    return true;
  }

  void follow(Verdict& verdict) {
    dropped_events_ += verdict.dropped_events;
    if (verdict.stop) stop(*verdict.stop);
    // The listeners' states no longer belong to one moment.
    if (verdict.threw) may_save_ = false;
    if (verdict.threw || phase_ == Phase::telling_watchers) return;
    ledger_.record_verdict(verdict);
    if (verdict.keep_as_best) broadcast(Role::replica, KeepBest{});
    std::ranges::move(verdict.saves, std::back_inserter(saves_));
  }

  bool save() {
    // Training waits for a disk that is this far behind, which bounds the memory.
    constexpr std::size_t most_writes = 2;
    if (writes_ >= most_writes) return false;
    auto saves = std::exchange(saves_, {});
    if (!may_save_) return true;
    ++writes_;
    const auto write_done = [this] {
      --writes_;
      advance();
    };
    offload({.worker = {ThreadRole::storage},
             .kind = TaskKind::write,
             .work =
                 [saves = std::move(saves), checkpoint = last_checkpoint_ ? *last_checkpoint_ : ledger_.checkpoint()] {
                   const Checkpoint whole = on_host(checkpoint);
                   for (const auto& write : saves) write(whole);
                 },
             .done = write_done,
             .failed =
                 [this, write_done, step = ledger_.progress().step](const TaskOutcome& outcome) {
                   may_save_ = false;
                   stop({StopReason::failed, fmt::format("the checkpoint of step {} failed: {}", step, *outcome.error),
                         "storage", step});
                   write_done();
                 }});
    return true;
  }

  // The end

  bool fail(std::string detail) {
    stop({.reason = StopReason::failed, .detail = std::move(detail)});
    return true;
  }

  /// The first reason stands, unless a graver one follows.
  void stop(const Stop& why) {
    const bool aborts = why.reason == StopReason::failed || why.reason == StopReason::cancelled;
    if (why.reason != StopReason::failed && phase_ > Phase::training) return;
    const auto gravity = [](StopReason reason) {
      constexpr std::array by_reason = {0, 0, 2, 1, 3};
      return by_reason.at(static_cast<std::size_t>(reason));
    };
    if (!stop_ || gravity(why.reason) > gravity(stop_->reason)) stop_ = why;
    if (why.reason == StopReason::non_finite) may_save_ = false;
    if (!aborts) return;
    aborted_ = true;
    round_.reset();
    stage().request_stop();
  }

  [[nodiscard]] Result result() const {
    Result result = ledger_.result(*stop_);
    result.test = test_;
    result.dropped_events = dropped_events_;
    return result;
  }

  bool wind_up() {
    if (phase_ <= Phase::training) {
      if (phase_ == Phase::training) announce(result());
      phase_ = Phase::telling_deciders;
    } else if (phase_ == Phase::telling_deciders) {
      if (!saves_.empty()) return save();
      if (writes_ > 0) return false;
      audience_.tell_watchers_the_end(result());
      phase_ = Phase::telling_watchers;
    } else {
      for (const Membership::Entry& entry : members().entries()) {
        // A node that came too late to get the state has no model to go with the result.
        const Stop too_late{.reason = StopReason::failed,
                            .detail = "the run ended before this node could take part: " + stop_->detail};
        tell(entry.peer.id, Role::member, Finish{entry.has_state ? result() : Result{.stop = too_late}});
      }
      phase_ = Phase::over;
    }
    return true;
  }

  Ledger ledger_;
  Doorkeeper doorkeeper_;
  Dealer dealer_;
  Audience audience_;
  Phase phase_ = Phase::gathering;
  bool has_state_ = false;
  bool paused_ = false;
  std::optional<Time> short_since_;
  bool was_short_ = false;
  Time remind_at_;

  std::uint64_t last_round_;
  std::optional<Round> round_;
  /// Since the last step.
  int broken_exchanges_ = 0;
  Time began_at_;
  std::optional<Time> step_began_;
  std::optional<Time> batch_deadline_;
  std::optional<std::uint64_t> compared_at_;

  std::vector<std::function<void(const Checkpoint&)>> saves_;
  std::optional<Checkpoint> last_checkpoint_;
  std::size_t writes_ = 0;
  bool may_save_ = true;

  std::optional<Stop> stop_;
  bool aborted_ = false;
  std::optional<Scores> test_;
  std::uint64_t dropped_events_ = 0;
};

}  // namespace

std::shared_ptr<Actor> make_coordinator(const Casting& casting) { return std::make_shared<Coordinator>(casting); }

}  // namespace troupe
