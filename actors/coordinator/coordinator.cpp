#include "actors/coordinator/coordinator.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/tree.hpp"
#include "core/text.hpp"

namespace troupe {

Coordinator::Coordinator(const Casting& casting)
    : Actor(casting, "coordinator"),
      ledger_(checked()),
      doorkeeper_(stage(), node(), ledger_),
      dealer_(checked(), members()),
      audience_(stage(), checked(), members()),
      last_number_(static_cast<std::uint64_t>(stage().now().time_since_epoch().count())) {}

void Coordinator::begin_with(ModelState state) {
  ledger_.set_state(std::move(state));
  has_state_ = true;
}

void Coordinator::on(Hello& hello) {
  if (phase_ != Phase::over) doorkeeper_.consider(sender(), hello);
}

void Coordinator::on(Ready& ready) {
  const bool had_state = from().has_state;
  members().confirm(sender(), ready.generation);
  if (!had_state && from().has_state) audience_.welcome(sender(), ledger_.start_event(dealer_.total_steps()));
}

void Coordinator::on(Watch& watch) {
  if (audience_.hear_from(sender(), watch)) audience_.welcome(sender(), ledger_.start_event(dealer_.total_steps()));
}

void Coordinator::on(LostPeer& lost) {
  audience_.forget(lost.peer);
  if (phase_ == Phase::over || !doorkeeper_.handle_loss(sender(), lost)) return;
  scoring_.reset();
  give_up_step(true);
}

void Coordinator::on(LeaveRequest& /*request*/) {
  if (!std::exchange(from().leaving, true) && !from().may_leave) members().unsettle();
}

void Coordinator::on(Supply& supply) {
  from().data[0].samples = supply.train.samples;
  from().data[0].complete = supply.train.complete;
}

void Coordinator::on(StopRequest& request) {
  was_asked_to_stop_ = true;
  stop(request.why);
}

void Coordinator::on(EvaluationReport& report) {
  if (!scoring_ || report.round != scoring_->round) return;
  scoring_->reports[from().peer.rank] = std::move(report);
  if (scoring_->reports.size() == scoring_->deal.hands.size()) finish_evaluation();
}

void Coordinator::on(Verdict& verdict) {
  for (Verdict& each : audience_.collect(std::move(verdict))) follow(each);
}

// Whatever a node that has been dropped still says is ignored.
void Coordinator::receive(Envelope& envelope) {
  const auto* letter = std::get_if<WireMessage>(&envelope.message);
  const bool is_stranger = letter != nullptr && !std::holds_alternative<Hello>(*letter) &&
                           !std::holds_alternative<Watch>(*letter) && members().find(sender()) == nullptr;
  if (letter != nullptr) doorkeeper_.roll().note(sender(), *letter);
  if (!is_stranger) handle(envelope);
  advance();
}

void Coordinator::advance() {
  while (act()) {
  }
}

void Coordinator::wake_after(Seconds wait) {
  set_timer(wait + std::chrono::microseconds(1), [this] { advance(); });
}

bool Coordinator::act() {
  if (scoring_ || is_in_a_step() || audience_.is_deliberating() || phase_ == Phase::over) return false;
  audience_.tell_watchers();
  if (is_ending()) return wind_up();
  if (!has_state_ || members().find(coordinator_node) == nullptr) return false;
  if (!doorkeeper_.assemble()) return wait_for_nodes();
  short_since_.reset();
  if (!has_reached(Goal::steady)) return work_towards(Goal::steady);
  if (phase_ == Phase::gathering) return begin_training();
  if (std::exchange(must_start_again_, false)) return announce(ledger_.start_event(dealer_.total_steps()));
  if (ledger_.progress().evaluation_due) return evaluate(Purpose::validation);
  if (const auto epoch = ledger_.take_epoch()) return announce(*epoch);
  if (!stop_) stop_ = limit_reached();
  if (stop_ && !ledger_.is_evaluated()) {
    if (!has_reached(Goal::state)) return work_towards(Goal::state);
    before_last_evaluation();
    return evaluate(Purpose::validation);
  }
  if (!saves_.empty()) return save();
  if (stop_) return job().test && !test_ ? evaluate(Purpose::test) : wind_up();
  training_since_ = paused_ ? std::nullopt : std::optional(training_since_.value_or(stage().now()));
  return !paused_ && train();
}

void Coordinator::broadcast(Role role, const WireMessage& message) {
  for (const Membership::Entry& entry : members().entries()) tell(entry.peer.id, role, message);
}

bool Coordinator::wait_for_nodes() {
  constexpr Seconds reminder_period{10};
  const std::optional<std::string> shortage = doorkeeper_.shortage();
  const std::string awaited = shortage.value_or("the nodes to connect to each other and copy the state");
  if (shortage) training_since_.reset();
  const Time now = stage().now();
  if (!short_since_ || shortage.has_value() != was_short_) short_since_ = remind_at_ = now;
  was_short_ = shortage.has_value();
  const Time deadline = after(*short_since_, node().placement.join_timeout);
  if (now >= deadline)
    return fail(fmt::format("waited {:g} s in vain for {}", node().placement.join_timeout.count(), awaited));
  if (now < remind_at_) return false;
  if (shortage || now > *short_since_) node().log.info("waiting at {} for {}", node().placement.address, awaited);
  remind_at_ = std::min(after(now, reminder_period), deadline);
  wake_after(remind_at_ - now);
  return false;
}

// Training

bool Coordinator::begin_training() {
  const std::uint32_t trainers = members().trainers();
  const Progress& progress = ledger_.progress();
  node().log.info("{} at step {}, with {} on {}", progress.step > 0 || job().resume ? "resuming" : "starting",
                  progress.step, counted(trainers, "trainer"), counted(members().entries().size(), "node"));
  const bool is_in_step = std::holds_alternative<Sync>(job().topology) ||
                          (checked().server && checked().server->mode == ParameterServer::Mode::sync);
  // A node's idle threads help with a built-in network's portions.
  const bool shares_portions = node().placement.cards.empty() && !checked().spec.architecture.empty();
  const std::uint64_t takers = shares_portions ? members().entries().size() : trainers;
  if (is_in_step && takers > checked().portions && job().steps != 0) {
    node().log.warn("a batch has {}, which leaves {}; raise topology.portions to use them",
                    counted(checked().portions, "portion"),
                    counted(takers - checked().portions, shares_portions ? "spare node" : "spare trainer"));
  }
  if (checked().replicas && trainers > checked().replicas->count && job().steps != 0) {
    node().log.warn("the job has work for {} at once, which leaves {}", counted(checked().replicas->count, "trainer"),
                    counted(trainers - checked().replicas->count, "spare trainer"));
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
  restore_listeners_and_changes();
  return announce(ledger_.start_event(dealer_.total_steps()));
}

void Coordinator::restore_listeners_and_changes() {
  audience_.restore_deciders(ledger_.progress().listeners);
  for (const auto& [name, value] : requested_changes_) ledger_.change(name, value);
}

void Coordinator::go_back_to(Progress earlier) {
  const Progress& now = ledger_.progress();
  earlier.repeated_steps = now.repeated_steps + (now.step - earlier.step);
  ledger_.adopt(std::move(earlier));
  restore_listeners_and_changes();
  must_start_again_ = phase_ == Phase::training;
  // All of these follow from steps that will be taken again.
  saves_.clear();
  test_.reset();
  if (!was_asked_to_stop_) stop_.reset();
}

std::optional<Stop> Coordinator::limit_reached() const {
  const bool drained = checked().stream && dealer_.is_complete() && dealer_.samples_left(ledger_.progress().data) == 0;
  return drained ? Stop{.detail = "the streams closed"} : ledger_.limit_reached();
}

bool Coordinator::is_overdue(std::uint64_t waiting) {
  if (waiting > 0 && !batch_deadline_) {
    batch_deadline_ = after(stage().now(), checked().stream->options().max_wait);
    wake_after(checked().stream->options().max_wait);
  }
  const bool is_late = waiting > 0 && stage().now() >= *batch_deadline_;
  if (waiting == 0 || is_late) batch_deadline_.reset();
  return is_late;
}

bool Coordinator::skip_rest_of_epoch() {
  if (dealer_.samples_left({}) == 0) return fail("no node has any training data");
  ledger_.move_to({.epoch = ledger_.progress().data.epoch + 1});
  return true;
}

double Coordinator::take_training_seconds() {
  const Time now = stage().now();
  return Seconds(now - std::exchange(training_since_, now).value_or(now)).count();
}

// Evaluating

bool Coordinator::evaluate(Purpose purpose) {
  if (purpose != Purpose::comparison) training_since_.reset();
  if (!has_reached(Goal::state)) return work_towards(Goal::state);
  const Progress& progress = ledger_.progress();
  if (auto scores = purpose == Purpose::validation ? known_scores() : std::nullopt)
    return announce_evaluation(std::move(*scores));
  const Split split = purpose == Purpose::test ? Split::test : Split::validation;
  Deal deal = purpose == Purpose::comparison ? dealer_.nothing() : dealer_.evaluation(split, progress.step);
  Evaluate message{.round = new_number(), .best_weights = purpose == Purpose::test && progress.best};
  Hyperparameters settings = own_settings(message.best_weights);
  settings.insert(progress.changes.begin(), progress.changes.end());
  message.hyperparameters = checked().for_passes(std::move(settings));
  for (const auto& [peer, hand] : deal.hands) {
    message.work = hand;
    tell(peer, Role::replica, message);
  }
  scoring_ = {.round = message.round, .purpose = purpose, .deal = std::move(deal)};
  return true;
}

void Coordinator::finish_evaluation() {
  const std::uint64_t step = ledger_.progress().step;
  std::vector<Term> terms;
  for (auto& [rank, report] : scoring_->reports) {
    if (report.weights_hash != scoring_->reports.at(0).weights_hash) {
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
  if (scoring_->purpose == Purpose::comparison) return scoring_.reset();
  put_in_order(terms, {0, scoring_->deal.hands[0].second.portions});
  Tally scored = terms.empty() ? Tally{} : sum_tallies(terms).scoring;
  if (scoring_->purpose == Purpose::validation) scored = ledger_.tally_to_report(scored);
  const auto scores = std::make_shared<Scores>();
  offload({.step = step,
           .work = [this, scores, tally = std::move(scored)] { *scores = scores_of(checked(), tally); },
           .done =
               [this, scores, number = scoring_->round] {
                 if (!scoring_ || scoring_->round != number) return;
                 if (scoring_->purpose == Purpose::test) test_ = *scores;
                 if (scoring_->purpose == Purpose::validation) announce_evaluation(*scores);
                 scoring_.reset();
                 advance();
               }});
}

bool Coordinator::announce_evaluation(Scores scores) {
  ValidationEvent event = ledger_.record_evaluation(std::move(scores));
  event.leaderboard = leaderboard();
  return announce(event);
}

// Listeners

bool Coordinator::announce(Event event) {
  if (auto* step = std::get_if<StepEvent>(&event))
    step->node_reports = doorkeeper_.roll().reports_if_due(stage().now());
  audience_.tell_deciders(event);
  return true;
}

bool Coordinator::announce_again(const StepEvent& event) {
  audience_.tell_only_deciders(event);
  return true;
}

void Coordinator::follow(Verdict& verdict) {
  dropped_events_ += verdict.dropped_events;
  if (verdict.stop) stop(*verdict.stop);
  // The listeners' states no longer belong to one moment.
  if (verdict.threw) may_save_ = false;
  if (verdict.threw || phase_ == Phase::telling_watchers) return;
  ledger_.record_verdict(verdict);
  if (verdict.keep_as_best) keep_best();
  for (const auto& [member, why] : verdict.stopped_members) stop_member(member, why);
  for (Save& asked : verdict.saves) {
    std::erase_if(saves_, [&](const Save& earlier) {
      return asked.once_for_listener && earlier.once_for_listener == asked.once_for_listener;
    });
    // A periodic checkpoint of this step says that the best one has been written, so that must come first.
    const auto is_of_steps = [](const Save& earlier) { return !earlier.is_of_validation; };
    saves_.insert(asked.is_of_validation ? std::ranges::find_if(saves_, is_of_steps) : saves_.end(), std::move(asked));
  }
}

// The end

bool Coordinator::fail(std::string detail) {
  stop({.reason = StopReason::failed, .detail = std::move(detail)});
  return true;
}

void Coordinator::stop(const Stop& why) {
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
  scoring_.reset();
  give_up_step(false);
  if (!has_last_work()) return stage().request_stop();
  // Nothing is computed once the stage is asked to stop.
  constexpr Seconds grace{2};
  set_timer(grace, [this] {
    if (phase_ == Phase::training) give_up_step(false);
    stage().request_stop();
    advance();
  });
}

Result Coordinator::result() const {
  Result result = ledger_.result(*stop_);
  result.test = test_;
  result.dropped_events = dropped_events_;
  result.nodes = doorkeeper_.roll().reports(stage().now());
  complete(result);
  return result;
}

bool Coordinator::wind_up() {
  if (phase_ <= Phase::training) {
    if (phase_ == Phase::training && !has_reached(Goal::state)) return work_towards(Goal::state);
    before_the_end();
    if (phase_ == Phase::training) announce(result());
    phase_ = Phase::telling_deciders;
  } else if (phase_ == Phase::telling_deciders) {
    if (!saves_.empty()) return save();
    if (!has_saved_model_) return save_model();
    if (writes_ > 0) return false;
    audience_.tell_watchers_the_end(result());
    phase_ = Phase::telling_watchers;
  } else {
    const Result ended = result();
    for (const Membership::Entry& entry : members().entries()) {
      // A node that came too late to get the state has no model to go with the result.
      const Stop too_late{.reason = StopReason::failed,
                          .detail = "the run ended before this node could take part: " + stop_->detail};
      tell(entry.peer.id, Role::member, Finish{entry.has_state ? ended : Result{.stop = too_late}});
    }
    audience_.tell_onlookers(ended);
    phase_ = Phase::over;
  }
  return true;
}

}  // namespace troupe
