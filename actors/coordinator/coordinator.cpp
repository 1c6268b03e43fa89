// Every step is a transaction. Nodes compute the next state beside the current one and report; only when all have
// reported does the coordinator commit. So all nodes always hold the same committed state, and a round can be given
// up at any time. After each message, `act` works out the one thing to do next.

#include <fmt/format.h>

#include <algorithm>

#include "actors/cast.hpp"
#include "actors/coordinator/ledger.hpp"
#include "actors/tree.hpp"
#include "core/text.hpp"

namespace troupe {
namespace {

class Coordinator final : public Actor {
 public:
  explicit Coordinator(const Casting& casting)
      : Actor(casting, "coordinator"), ledger_(checked()), dealer_(checked(), membership_) {}

  void start() override {
    if (node().placement.nodes == 1) return;
    node().log.info("waiting at {} for {}", node().placement.address, counted(node().placement.nodes - 1, "more node"));
    set_timer(node().placement.join_timeout, [this] {
      if (phase_ != Phase::gathering) return;
      fail(fmt::format("only {} of {} nodes were ready within {:g} s", membership_.entries().size(),
                       node().placement.nodes, node().placement.join_timeout.count()));
      advance();
    });
  }

  void on(FirstState& first) {
    ledger_.begin(std::move(first.state));
    has_state_ = true;
  }

  void on(Hello& hello) {
    if (membership_.find(sender()) != nullptr) return;
    if (const auto reason = objection_to(hello)) {
      node().log.warn("refused the node at {}: {}", hello.address, *reason);
      const Stop refusal{
          .reason = StopReason::failed, .detail = "the coordinator refused this node: " + *reason, .bad_input = true};
      return tell(sender(), Role::member, Finish{{.stop = refusal}});
    }
    membership_.add(sender(), hello);
    if (sender() != coordinator_node) node().log.info("{} joined", name_of(membership_.find(sender())->peer));
  }

  void on(Ready& ready) { membership_.confirm(sender(), ready.generation); }

  void on(LostPeer& lost) {
    const Membership::Entry* entry = membership_.find(lost.peer);
    if (entry == nullptr || phase_ > Phase::training) return;
    if (membership_.generation() == 0) return membership_.remove(lost.peer);
    fail(fmt::format("lost {}: {}", name_of(entry->peer), lost.cause));
  }

  void on(Supply& supply) {
    Holding& holding = membership_.find(sender())->data[0];
    holding.samples = supply.train.samples;
    holding.complete = supply.train.complete;
  }

  void on(StopRequest& request) { stop(request.why); }
  void on(PauseRequest& request) { paused_ = request.paused; }
  void on(SetRequest& request) { ledger_.change(request.name, request.value); }

  void on(StepReport& report) {
    if (!round_ || report.round != round_->number) return;
    round_->step_reports[membership_.find(sender())->peer.rank] = std::move(report);
    if (round_->step_reports.size() == membership_.entries().size()) commit_step();
  }

  void on(EvaluationReport& report) {
    if (!round_ || report.round != round_->number) return;
    round_->evaluation_reports[membership_.find(sender())->peer.rank] = std::move(report);
    if (round_->evaluation_reports.size() == membership_.entries().size()) finish_evaluation();
  }

  void on(Verdict& verdict) {
    verdicts_[verdict.listener] = std::move(verdict);
    if (--awaited_verdicts_ > 0) return;
    for (auto& [index, each] : std::exchange(verdicts_, {})) follow(each);
  }

 private:
  enum class Phase : std::uint8_t { gathering, training, telling_deciders, telling_watchers, over };
  enum class Purpose : std::uint8_t { step, validation, test, comparison };

  struct Round {
    std::uint64_t number;
    Purpose purpose;
    Deal deal;
    double lr = 0;
    /// By rank.
    std::map<std::uint32_t, StepReport> step_reports{};
    std::map<std::uint32_t, EvaluationReport> evaluation_reports{};
  };

  void receive(Envelope& envelope) override {
    const auto* letter = std::get_if<WireMessage>(&envelope.message);
    const bool is_stranger =
        letter != nullptr && !std::holds_alternative<Hello>(*letter) && membership_.find(sender()) == nullptr;
    if (!is_stranger) dispatch(*this, envelope);
    advance();
  }

  void advance() {
    while (act()) {
    }
  }

  /// Does the next thing, and returns whether there may be another.
  bool act() {
    if (round_ || awaited_verdicts_ > 0 || phase_ == Phase::over) return false;
    if (for_watchers_) return tell_watchers();
    if (aborted_ || phase_ > Phase::training) return wind_up();
    if (!is_assembled()) return false;
    if (phase_ == Phase::gathering) return begin_training();
    if (ledger_.progress().evaluation_due) return evaluate(Purpose::validation);
    if (const auto epoch = ledger_.take_epoch()) return announce(*epoch);
    if (!stop_) stop_ = limit_reached();
    if (stop_ && !ledger_.is_evaluated()) return evaluate(Purpose::validation);
    if (!saves_.empty()) return compared_at_ == ledger_.progress().step ? save() : evaluate(Purpose::comparison);
    if (stop_) return job().test && !test_ ? evaluate(Purpose::test) : wind_up();
    if (paused_) step_began_.reset();
    return !paused_ && begin_step();
  }

  // Membership

  [[nodiscard]] std::optional<std::string> objection_to(const Hello& hello) const {
    if (sender() == coordinator_node) return std::nullopt;
    if (membership_.generation() > 0 || phase_ != Phase::gathering) return "the run has already started";
    if (hello.trainers == 0 && std::ranges::count(checked().local, true) > 0)
      return "a node with local data needs a trainer";
    return difference(hello.settings, "this node's job", checked().shared_settings, "the coordinator's");
  }

  bool is_assembled() {
    if (!has_state_ || membership_.entries().size() < node().placement.nodes) return false;
    if (membership_.needs_regrouping()) broadcast(Role::member, membership_.regroup());
    return membership_.is_settled();
  }

  void broadcast(Role role, const WireMessage& message) const {
    for (const Membership::Entry& entry : membership_.entries()) tell(entry.peer.id, role, message);
  }

  // Rounds

  bool begin_training() {
    const std::uint32_t trainers = membership_.trainers();
    if (trainers == 0) return fail("no node has a trainer", true);
    if (job().train && !checked().stream && dealer_.samples_left({}) == 0)
      return fail("no node has any training data", true);
    const Progress& progress = ledger_.progress();
    node().log.info("{} at step {}, with {} on {}", job().resume ? "resuming" : "starting", progress.step,
                    counted(trainers, "trainer"), counted(membership_.entries().size(), "node"));
    if (trainers > checked().portions && job().steps != 0) {
      node().log.warn("a batch has {}, which leaves {}; raise topology.portions to use them",
                      counted(checked().portions, "portion"), counted(trainers - checked().portions, "spare trainer"));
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
    if (dealer_.samples_left(progress.data) == 0) return fail("the nodes have no local data left for this epoch");
    Deal deal = dealer_.step(progress.step + 1, progress.data);
    const bool is_last = job().steps == progress.step + 1 || job().epochs == deal.after.epoch;
    const Deal next = is_last || checked().stream ? Deal{} : dealer_.step(progress.step + 2, deal.after);

    Step step = ledger_.next_step(dealer_.total_steps());
    step.round = ++last_round_;
    step.slices = deal.busy_nodes;
    for (const auto& [peer, hand] : deal.hands) step.nodes.push_back(peer);
    for (const auto& [peer, hand] : deal.hands) {
      step.work = hand;
      step.next = next.hand_of(peer);
      tell(peer, Role::replica, step);
    }
    round_ = {.number = step.round, .purpose = Purpose::step, .deal = std::move(deal), .lr = step.lr};
    return true;
  }

  void commit_step() {
    Round round = *std::exchange(round_, std::nullopt);
    StepReport& own = round.step_reports.at(0);
    for (const auto& [rank, report] : round.step_reports) {
      // Only the node that holds the bad term knows the trainer.
      if (report.fault && (!own.fault || own.fault->actor == "optimizer")) own.fault = report.fault;
      // The slowest node waited for nobody, so its exchange is the exchange itself.
      own.compute_seconds = std::max(own.compute_seconds, report.compute_seconds);
      own.exchange_seconds = std::min(own.exchange_seconds, report.exchange_seconds);
    }
    broadcast(Role::replica, Commit{round.number, !own.fault});
    const Time now = stage().now();
    StepEvent event = ledger_.record_step(round.deal, std::move(own), Seconds(now - step_began_.value_or(now)).count());
    step_began_ = now;
    event.lr = round.lr;
    event.elapsed_seconds = Seconds(now - began_at_).count();
    if (membership_.entries().size() == 1) compared_at_ = event.step;
    announce(std::move(event));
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
    Round round = *std::exchange(round_, std::nullopt);
    std::vector<Term> terms;
    for (auto& [rank, report] : round.evaluation_reports) {
      if (report.weights_hash != round.evaluation_reports.at(0).weights_hash) {
        fail(
            fmt::format("the weights on node {} differ from the coordinator's after step {}; is a custom optimizer or "
                        "update_state not repeatable?",
                        rank, ledger_.progress().step));
        may_save_ = false;
        return;
      }
      std::ranges::move(report.terms, std::back_inserter(terms));
    }
    compared_at_ = ledger_.progress().step;
    put_in_order(terms, {0, round.deal.hands[0].second.portions});
    const Tally scored = terms.empty() ? Tally{} : sum_tallies(terms).scoring;
    if (round.purpose == Purpose::validation) announce(ledger_.record_evaluation(scored));
    if (round.purpose == Purpose::test) test_ = ledger_.scores(scored);
  }

  // Listeners. Those that decide hear each event first, and the others once they have answered.

  bool announce(Event event) {
    awaited_verdicts_ = tell_listeners(true, event);
    if (!std::holds_alternative<Result>(event)) for_watchers_ = std::move(event);
    return true;
  }

  [[nodiscard]] std::size_t tell_listeners(bool deciding, const Event& event) const {
    std::size_t count = 0;
    for (std::uint32_t i = 0; i < checked().listeners.size(); ++i) {
      if ((checked().listeners[i].mode == ListenerMode::decide) != deciding) continue;
      tell({Role::listener, i}, Announce{event});
      ++count;
    }
    return count;
  }

  bool tell_watchers() {
    const Event event = *std::exchange(for_watchers_, std::nullopt);
    // A run that a listener refuses at its start leaves no trace in the logs.
    if (!watchers_started_ && aborted_) return true;
    watchers_started_ = true;
    std::ignore = tell_listeners(false, event);
    if (std::ranges::count(checked().listeners, ListenerMode::watch_on_every_node, &ListenerSpec::mode) == 0)
      return true;
    for (const Membership::Entry& entry : membership_.entries()) {
      if (entry.peer.id != coordinator_node) tell(entry.peer.id, Role::member, Announce{event});
    }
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
                 [saves = std::move(saves), checkpoint = ledger_.checkpoint()] {
                   for (const auto& write : saves) write(checkpoint);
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

  bool fail(std::string detail, bool bad_input = false) {
    stop({.reason = StopReason::failed, .detail = std::move(detail), .bad_input = bad_input});
    return true;
  }

  /// The first reason stands, unless a later one cuts short a run that was ending well.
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
      if (watchers_started_) awaited_verdicts_ = tell_listeners(false, result());
      phase_ = Phase::telling_watchers;
    } else {
      tell({Role::member}, Finish{result()});
      for (const Membership::Entry& entry : membership_.entries()) {
        if (entry.peer.id != coordinator_node) tell(entry.peer.id, Role::member, Finish{result()});
      }
      phase_ = Phase::over;
    }
    return true;
  }

  Membership membership_;
  Ledger ledger_;
  Dealer dealer_;
  Phase phase_ = Phase::gathering;
  bool has_state_ = false;
  bool paused_ = false;

  std::uint64_t last_round_ = 0;
  std::optional<Round> round_;
  Time began_at_;
  std::optional<Time> step_began_;
  std::optional<Time> batch_deadline_;
  std::optional<std::uint64_t> compared_at_;

  std::size_t awaited_verdicts_ = 0;
  std::map<std::uint32_t, Verdict> verdicts_;
  std::optional<Event> for_watchers_;
  bool watchers_started_ = false;
  std::uint64_t dropped_events_ = 0;

  std::vector<std::function<void(const Checkpoint&)>> saves_;
  std::size_t writes_ = 0;
  bool may_save_ = true;

  std::optional<Stop> stop_;
  bool aborted_ = false;
  std::optional<Scores> test_;
};

}  // namespace

std::shared_ptr<Actor> make_coordinator(const Casting& casting) { return std::make_shared<Coordinator>(casting); }

}  // namespace troupe
