#include "actors/coordinator/coordinator.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace troupe {

Coordinator::Coordinator(const ActorArgs& args, const MakeDriver& make_driver, const HeldRecord* held,
                         std::shared_ptr<Lease> lease)
    : Actor(args, "coordinator"),
      tracker_(checked()),
      membership_(context(), node(), tracker_),
      partitioner_(checked(), nodes()),
      listeners_(context(), checked(), nodes()),
      last_number_(static_cast<std::uint64_t>(context().now().time_since_epoch().count())),
      lease_(std::move(lease)),
      quorum_(context().node(), held != nullptr ? &held->record : nullptr, *lease_, node().placement.failure_timeout,
              context().now()),
      driver_(make_driver(*this)) {
  handle<NewState, Hello, Ready, LostPeer, LeaveRequest, StreamGrew, StopRequest, PauseRequest, SetRequest,
         EvaluationReport, ListenerReply, Watch, Acknowledgement, GiveWay>(this);
  if (held != nullptr) inherit(*held);
}

// The course of a run

Task<> Coordinator::run() {
  co_await until([&] { return is_aborted_ || (has_state_ && nodes().find(context().node()) != nullptr); });
  if (is_successor_) co_await wait_for_earlier_nodes();
  while (!has_finished_) {
    Task<> next = is_aborted_ ? finish() : go_on();
    co_await attempt(std::move(next));
    co_await until([&] { return !is_state_due_; });
    co_await announce_all();
  }
  co_await end();
}

// This is the one place where work is cancelled.
Task<> Coordinator::attempt(Task<> task) {
  is_cancelled_ = false;
  coroutine::Fiber fiber(std::move(task));
  co_await until([&] {
    try {
      return is_cancelled_ || fiber.advance() || is_cancelled_;
    } catch (const Unrecoverable& error) {
      give_up({.reason = StopReason::failed, .detail = error.what(), .bad_input = error.bad_input});
    } catch (...) {
      give_up(failure(0, {.error = current_exception_message()}));
    }
    return true;
  });
  take_replies();
}

/// Does the one thing that is most urgent.
Task<> Coordinator::go_on() {
  co_await assemble();
  while (!replicate()) co_await next_message();
  co_await driver_->recover();
  if (phase_ == Phase::gathering) co_return begin_training();
  if (std::exchange(must_start_again_, false)) next_event_ = {tracker_.start_event(partitioner_.total_steps())};
  if (has_event() || is_aborted_) co_return;
  if (progress().evaluation_due) co_return co_await validate(false);
  if (const std::optional<EpochEvent> epoch = tracker_.take_epoch()) {
    next_event_ = {*epoch};
    co_return;
  }
  if (!stop_) stop_ = limit_reached();
  if (stop_ && !tracker_.is_evaluated()) co_return co_await validate(true);
  if (!saves_.empty()) co_return co_await save_checkpoint();
  if (stop_ && job().test && !test_) co_return co_await test();
  if (stop_) co_return co_await finish();
  training_since_ = is_paused_ ? std::nullopt : std::optional(training_since_.value_or(context().now()));
  if (is_paused_) co_return co_await next_message();
  co_await driver_->round();
}

Task<Snapshot> Coordinator::settle(Need need) {
  Snapshot snapshot;
  if (!has_given_up_) snapshot = co_await driver_->settle(need);
  co_return snapshot;
}

Task<> Coordinator::finish() {
  if (phase_ == Phase::training) co_await settle(Need::result);
  has_finished_ = true;
}

Task<> Coordinator::end() {
  co_await confirm_the_lead();
  if (std::exchange(phase_, Phase::telling_deciders) == Phase::training) listeners_.tell_deciders(result());
  co_await until([&] { return !listeners_.awaits_replies(); });
  while (!saves_.empty()) co_await attempt(save_checkpoint());
  while (!has_saved_model_) co_await attempt(save_model());
  co_await until([&] { return writes_ == 0; });
  phase_ = Phase::telling_watchers;
  listeners_.tell_watchers_the_end(result());
  co_await until([&] { return !listeners_.awaits_replies(); });
  tell_everyone(result());
}

// Messages

void Coordinator::receive(Envelope& envelope) {
  if (!still_leads()) return;
  const std::type_info& type = envelope.message.type();
  // Whatever a node that has been dropped still says is ignored.
  if (sender() == context().node() || type == typeid(Hello) || type == typeid(Watch) ||
      nodes().find(sender()) != nullptr)
    Actor::receive(envelope);
  ++messages_;
  try {
    if (phase_ != Phase::over) fiber_.advance();
  } catch (...) {
    // Nothing is left to end the run in the usual way.
    tell_everyone({.stop = failure(0, {.error = current_exception_message()}), .steps = progress().step});
  }
}

void Coordinator::on(NewState& news) {
  tracker_.set_state(std::move(news.state));
  has_state_ = true;
  is_state_due_ = false;
  if (news.failure) give_up(*news.failure);
}

void Coordinator::await_new_state() {
  tracker_.set_state({});
  is_state_due_ = true;
}

void Coordinator::on(Hello& hello) {
  membership_.consider(sender(), hello);
  const NodeList::Entry* entry = nodes().find(sender());
  if (entry == nullptr || !entry->peer.may_lead) return;
  quorum_.limit_lease_time(Seconds(hello.patience_seconds), context().now());
  ping_later();
}

void Coordinator::on(Ready& ready) {
  const NodeList::Entry& from = *nodes().find(sender());
  const bool had_state = from.has_state;
  nodes().confirm(sender(), ready.generation);
  if (!had_state && from.has_state) listeners_.welcome(sender(), tracker_.start_event(partitioner_.total_steps()));
}

void Coordinator::on(Watch& watch) {
  if (listeners_.hear_from(sender(), watch))
    listeners_.welcome(sender(), tracker_.start_event(partitioner_.total_steps()));
}

void Coordinator::on(LostPeer& lost) {
  listeners_.forget(lost.peer);
  if (membership_.handle_loss(sender(), lost)) cancel();
}

void Coordinator::on(LeaveRequest& /*request*/) {
  NodeList::Entry& from = *nodes().find(sender());
  if (!std::exchange(from.leaving, true) && !from.may_leave) nodes().unsettle();
  quorum_.excuse(sender());
}

void Coordinator::on(PauseRequest& request) {
  is_paused_ = request.paused;
  is_record_stale_ = true;
}

void Coordinator::on(SetRequest& request) {
  tracker_.change(request.name, requested_changes_[request.name] = request.value);
  is_record_stale_ = true;
}

void Coordinator::on(StreamGrew& stream) {
  DataShare& share = nodes().find(sender())->data[0];
  share.samples = stream.train.samples;
  share.complete = stream.train.complete;
}

void Coordinator::on(StopRequest& request) {
  was_asked_to_stop_ = is_record_stale_ = true;
  stop(request.why);
}

void Coordinator::broadcast(Role role, const std::any& message) {
  for (const NodeList::Entry& entry : nodes().entries()) tell(entry.peer.id, role, message);
}

std::vector<Envelope> Coordinator::take_replies() {
  round_ = new_number();
  awaited_ = 0;
  const auto place = [&](const Envelope& reply) {
    return std::pair(reply.from != context().node(), nodes().find(reply.from)->peer.rank);
  };
  if (!is_cancelled_) std::ranges::stable_sort(replies_, {}, place);
  return std::exchange(replies_, {});
}

// Waiting

Task<> Coordinator::any_message() const {
  const std::uint64_t seen = messages_;
  co_await until([&] { return messages_ > seen; });
}

Task<> Coordinator::next_message() {
  const std::uint64_t seen = messages_;
  co_await until([&] {
    if (membership_.has_changed()) cancel();
    return !is_cancelled_ && messages_ > seen;
  });
}

void Coordinator::wake_after(Seconds wait) {
  set_timer(wait + std::chrono::microseconds(1), [] {});
}

void Coordinator::cancel_after(Seconds wait) {
  set_timer(wait, [this, asked = round_] {
    if (asked == round_) cancel();
  });
}

Task<> Coordinator::compute(std::string actor, std::function<void()> work) {
  const auto is_done = std::make_shared<bool>(false);
  offload({.work = std::move(work),
           .done = [is_done] { *is_done = true; },
           .failed =
               [this, actor = std::move(actor), step = progress().step](const TaskOutcome& outcome) {
                 rename(actor);
                 stop(failure(step, outcome));
                 rename("coordinator");
               }});
  co_await until([&] { return *is_done; });
}

Task<> Coordinator::assemble() {
  while (!membership_.assemble(is_ending())) {
    if (!is_ending()) wait_for_nodes();
    co_await any_message();
  }
  short_since_.reset();
  listeners_.show_roster(membership_.roster());
}

void Coordinator::wait_for_nodes() {
  constexpr Seconds reminder_period{10};
  const std::optional<std::string> shortage = membership_.shortage();
  const std::string awaited = shortage.value_or("the nodes to connect to each other and copy the state");
  if (shortage) training_since_.reset();
  const Time now = context().now();
  if (!short_since_ || shortage.has_value() != was_short_) short_since_ = remind_at_ = now;
  was_short_ = shortage.has_value();
  const Time deadline = after(*short_since_, node().placement.join_timeout);
  if (now >= deadline)
    return fail(fmt::format("waited {:g} s in vain for {}", node().placement.join_timeout.count(), awaited));
  if (now < remind_at_) return;
  if (shortage || now > *short_since_)
    node().log.info("waiting at {} for {}",
                    is_successor_ ? nodes().everyone()[0].peer.address : node().placement.address, awaited);
  remind_at_ = std::min(after(now, reminder_period), deadline);
  wake_after(remind_at_ - now);
}

// Listeners

bool Coordinator::has_event() {
  while (!next_event_ && !committed_.empty()) {
    StepEvent event = tracker_.record_step(std::move(committed_.front()));
    committed_.pop_front();
    // An aborted run still counts the rest of its last round, but does not wait for listeners to hear of it.
    if (!is_aborted_) next_event_ = {std::move(event)};
  }
  if (!next_event_ && phase_ == Phase::training) next_event_ = driver_->next_event();
  return next_event_.has_value();
}

Task<> Coordinator::announce_all() {
  while (has_event()) {
    Announcement next = *std::exchange(next_event_, std::nullopt);
    auto* step = std::get_if<StepEvent>(&next.event);
    if (step != nullptr && !next.is_repeated) step->node_reports = history().reports_if_due(context().now());
    next.is_repeated ? listeners_.tell_only_deciders(next.event) : listeners_.tell_deciders(next.event);
    co_await until([&] { return !listeners_.awaits_replies(); });
    is_record_stale_ = true;
    listeners_.hold_for_watchers(quorum_.index() + 1);
    if (quorum_.is_alone()) tell_watchers_what_is_committed();
  }
}

void Coordinator::on(ListenerReply& reply) {
  for (ListenerReply& each : listeners_.collect(std::move(reply))) follow(each);
}

void Coordinator::follow(ListenerReply& reply) {
  dropped_events_ += reply.dropped_events;
  if (reply.stop) stop(*reply.stop);
  // The listeners' states no longer belong to one moment.
  if (reply.threw) may_save_ = false;
  if (reply.threw || phase_ == Phase::telling_watchers) return;
  tracker_.record_reply(reply);
  // Shards keep the best weights themselves.
  if (reply.keep_as_best && !checked().traits.uses_shards) broadcast(Role::model, KeepBest{});
  driver_->follow(reply);
  for (Save& asked : reply.saves) {
    std::erase_if(saves_, [&](const Save& earlier) {
      return asked.once_for_listener && earlier.once_for_listener == asked.once_for_listener;
    });
    // A periodic checkpoint of this step says that the best one has been written, so that must come first.
    const auto is_of_steps = [](const Save& earlier) { return !earlier.is_of_validation; };
    saves_.insert(asked.is_of_validation ? std::ranges::find_if(saves_, is_of_steps) : saves_.end(), std::move(asked));
  }
}

// Stopping

void Coordinator::stop(const Stop& why) {
  if (why.reason != StopReason::failed && has_announced_the_end()) return;
  const auto gravity = [](StopReason reason) {
    constexpr std::array by_reason = {0, 0, 2, 1, 3};
    return by_reason.at(static_cast<std::size_t>(reason));
  };
  if (!stop_ || gravity(why.reason) > gravity(stop_->reason)) stop_ = why;
  if (why.reason == StopReason::non_finite) may_save_ = false;
  if (why.reason != StopReason::failed && why.reason != StopReason::cancelled) return;
  if (!std::exchange(is_aborted_, true)) cancel();
  context().request_stop();
}

void Coordinator::give_up(const Stop& why) {
  has_given_up_ = true;
  may_save_ = false;
  stop(why);
  cancel();
}

Result Coordinator::result() const {
  Result result = tracker_.result(*stop_);
  result.test = test_;
  result.dropped_events = dropped_events_;
  result.nodes = membership_.history().reports(context().now());
  driver_->complete(result);
  return result;
}

void Coordinator::tell_everyone(const Result& ended) {
  // A node that came too late to get the state has no model to go with the result.
  const Result too_late{.stop = {.reason = StopReason::failed,
                                 .detail = "the run ended before this node could take part: " + ended.stop.detail}};
  for (const NodeList::Entry& entry : nodes().everyone())
    tell(entry.peer.id, Role::node_agent, Finish{entry.has_state ? ended : too_late});
  listeners_.tell_remote_watchers(ended);
  phase_ = Phase::over;
}

}  // namespace troupe
