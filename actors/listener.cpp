#include <algorithm>
#include <atomic>
#include <deque>

#include "actors/events.hpp"
#include "actors/factories.hpp"
#include "core/check.hpp"
#include "core/overloaded.hpp"
#include "storage/atomic_file.hpp"

namespace troupe {
namespace {

/// Calls a listener on its worker's thread, and writes down what it asks for.
class ListenerCall final : public Control {
 public:
  ListenerCall(const CheckedJob& checked, ListenerReply reply, std::stop_token stop)
      : checked_(checked), reply_(std::move(reply)), stop_(std::move(stop)) {}

  void run(const Event& event) {
    Listener& listener = *checked_.job.listeners[reply_.listener];
    is_one_of_a_round_ = (checked_.traits.announces_by_round && std::holds_alternative<StepEvent>(event)) ||
                         std::visit(
                             [](const auto& each) {
                               if constexpr (requires { each.member; }) return each.member.has_value();
                               return false;
                             },
                             event);
    validating_ = std::holds_alternative<ValidationEvent>(event);
    call_listener(listener, event, *this);
  }

  ListenerReply& reply() { return reply_; }

  void stop(Stop why) override {
    if (!reply_.stop) reply_.stop = explained(std::move(why));
  }

  void stop_member(std::uint32_t member, Stop why) override {
    require_deciding("stop_member");
    require(member < checked_.traits.members, "stop_member: there is no member {}", member);
    reply_.stopped_members.try_emplace(member, explained(std::move(why)));
  }

  void set(const std::string& name, double value) override {
    check_change(checked_.tunables, name, value);
    reply_.changes[name] = value;
  }

  [[nodiscard]] std::stop_token stop_token() const override { return stop_; }

  void keep_as_best() override {
    require_deciding("keep_as_best");
    require(validating_, "keep_as_best: it can only be called in on_validation");
    reply_.keep_as_best = true;
  }

  void save(std::function<void(const Checkpoint&)> write, TableSaves tables) override {
    require_deciding("save");
    require(checked_.tables.empty() || !tables.folder.empty(), "save: the model has tables, whose rows need a folder");
    reply_.saves.push_back({std::move(write), std::move(tables),
                            is_one_of_a_round_ ? std::optional(reply_.listener) : std::nullopt, validating_});
  }

  std::map<std::string, double>& state() override {
    require_deciding("state");
    return reply_.state;
  }

 private:
  [[nodiscard]] const ListenerSpec& spec() const { return checked_.listeners[reply_.listener]; }

  [[nodiscard]] Stop explained(Stop why) const {
    if (why.detail.empty()) why.detail = fmt::format("the listener \"{}\" asked for it", spec().name);
    return why;
  }

  void require_deciding(std::string_view function) const {
    require(spec().mode == ListenerMode::decide, "{}: only a deciding listener can call it", function);
  }

  const CheckedJob& checked_;
  ListenerReply reply_;
  std::stop_token stop_;
  bool validating_ = false;
  bool is_one_of_a_round_ = false;
};

std::uint64_t step_of(const Event& event) {
  return std::visit(
      Overloaded{[](const ValidationEvent& validation) { return validation.evaluation.step; },
                 [](const Result& result) { return result.steps; }, [](const auto& other) { return other.step; }},
      event);
}

std::string name_for(const ActorArgs& args) { return "listener " + args.node->checked.listeners[args.id.index].name; }

/// Answers each event with a reply.
class DecidingListener final : public Actor {
 public:
  DecidingListener(const ActorArgs& args, WorkerId worker, std::shared_ptr<Lease> lease)
      : Actor(args, name_for(args)), worker_(worker), lease_(std::move(lease)) {
    handle<Announce, RestoreListener>(this);
  }

  void on(RestoreListener& restore) { state_ = std::move(restore.state); }

  void on(Announce& announce) {
    if (threw_) return tell({Role::coordinator}, ListenerReply{.listener = id().index, .threw = true});
    const auto call = std::make_shared<ListenerCall>(checked(), ListenerReply{.listener = id().index, .state = state_},
                                                     context().stop_token());
    const std::uint64_t step = step_of(announce.event);
    offload({.worker = worker_,
             .kind = TaskKind::callback,
             .work =
                 [this, call, event = std::move(announce.event)] {
                   const WriteGuard guard([this] { return lease_->holds_at(context().now()); });
                   if (WriteGuard::allows_writing()) call->run(event);
                 },
             .done =
                 [this, call] {
                   state_ = call->reply().state;
                   tell({Role::coordinator}, std::move(call->reply()));
                 },
             .failed =
                 [this, step](const TaskOutcome& outcome) {
                   threw_ = true;
                   tell({Role::coordinator},
                        ListenerReply{.listener = id().index, .stop = failure(step, outcome), .threw = true});
                 }});
  }

 private:
  WorkerId worker_;
  std::shared_ptr<Lease> lease_;
  ListenerState state_;
  bool threw_ = false;
};

/// Queues events, and hands them over in bursts so that its thread does not take a core from a trainer each step.
class WatchingListener final : public Actor {
 public:
  WatchingListener(const ActorArgs& args, WorkerId worker, std::shared_ptr<Lease> lease)
      : Actor(args, name_for(args)), worker_(worker), lease_(std::move(lease)) {
    handle<Announce>(this);
  }

  void on(Announce& announce) {
    const bool is_step = std::holds_alternative<StepEvent>(announce.event);
    if (std::holds_alternative<Result>(announce.event)) ended_at_ = context().now();
    if (!failure_) queue_.push_back(std::move(announce.event));
    if (!is_step || queue_.size() >= most_events / 8) return hand_over();
    if (std::exchange(timer_set_, true)) return;
    set_timer(burst_period, [this] {
      timer_set_ = false;
      hand_over();
    });
  }

 private:
  static constexpr std::size_t most_events = 8192;
  static constexpr std::size_t most_weight_bytes = 256U << 20U;
  static constexpr Seconds burst_period{0.05};
  /// How long the end of a run waits for a listener to catch up.
  static constexpr Seconds catching_up{1};

  struct Burst {
    ListenerCall call;
    std::deque<Event> events;
    std::atomic<std::uint64_t> step = 0;
  };

  /// Drops the oldest events of one type until at most `kept` are left.
  template <class Dropped>
  void drop_down_to(std::size_t kept) {
    const auto is_dropped = [](const Event& event) { return std::holds_alternative<Dropped>(event); };
    auto count = static_cast<std::size_t>(std::ranges::count_if(queue_, is_dropped));
    if (count > kept)
      dropped_ += std::erase_if(queue_, [&](const Event& event) { return is_dropped(event) && count-- > kept; });
  }

  void bound_queue() {
    if (ended_at_ && (context().now() - *ended_at_ > catching_up)) {
      drop_down_to<StepEvent>(0);
      drop_down_to<EpochEvent>(0);
      drop_down_to<ValidationEvent>(0);
    }
    if (queue_.size() >= most_events) {
      drop_down_to<StepEvent>(most_events / 2);
      drop_down_to<EpochEvent>(most_events / 8);
      drop_down_to<ValidationEvent>(most_events / 8);
    }
    if (!queue_.empty() && std::holds_alternative<ValidationEvent>(queue_.back())) {
      drop_down_to<ValidationEvent>(
          std::max<std::size_t>(4, most_weight_bytes / ((checked().size + 1) * sizeof(float))));
    }
  }

  void hand_over() {
    bound_queue();
    if (busy_) return;
    if (queue_.empty()) return answer_end();
    busy_ = true;
    const auto burst = std::make_shared<Burst>(
        ListenerCall(checked(), {.listener = id().index}, context().stop_token()), std::exchange(queue_, {}));
    offload({.worker = worker_,
             .kind = TaskKind::callback,
             .work = [this, burst] { hear(*burst); },
             .done = [this, burst] { finish(*burst); },
             .failed =
                 [this, burst](const TaskOutcome& outcome) {
                   // The coordinator is about to step down, and the run to go on without it.
                   if (!lease_->holds_at(context().now())) return;
                   failure_ = failure(burst->step, outcome);
                   busy_ = false;
                   queue_.clear();
                   tell({Role::node_agent}, StopRequest{*failure_});
                   answer_end();
                 }});
  }

  // It returns early so that a request takes effect at once, and so that the time limit applies to single calls.
  void hear(Burst& burst) const {
    const WriteGuard guard([this] { return lease_->holds_at(context().now()); });
    const Time until = after(Clock::now(), burst_period);
    const ListenerReply& reply = burst.call.reply();
    while (!burst.events.empty() && !reply.stop && reply.changes.empty() && Clock::now() < until) {
      if (!WriteGuard::allows_writing()) return burst.events.clear();
      burst.step = step_of(burst.events.front());
      burst.call.run(burst.events.front());
      burst.events.pop_front();
    }
  }

  void finish(Burst& burst) {
    busy_ = false;
    const ListenerReply& reply = burst.call.reply();
    if (reply.stop) tell({Role::node_agent}, StopRequest{*reply.stop});
    for (const auto& [name, value] : reply.changes) tell({Role::node_agent}, SetRequest{name, value});
    const bool is_behind = !burst.events.empty() || ended_at_ || !timer_set_;
    std::ranges::move(queue_, std::back_inserter(burst.events));
    queue_ = std::move(burst.events);
    if (is_behind) hand_over();
  }

  void answer_end() {
    if (!ended_at_ || std::exchange(answered_, true)) return;
    tell({checked().listeners[id().index].mode == ListenerMode::watch ? Role::coordinator : Role::node_agent},
         ListenerReply{.listener = id().index, .stop = failure_, .dropped_events = dropped_});
  }

  WorkerId worker_;
  std::shared_ptr<Lease> lease_;
  std::deque<Event> queue_;
  std::uint64_t dropped_ = 0;
  std::optional<Time> ended_at_;
  std::optional<Stop> failure_;
  bool busy_ = false;
  bool timer_set_ = false;
  bool answered_ = false;
};

}  // namespace

std::shared_ptr<Actor> make_listener(const ActorArgs& args, WorkerId worker, const std::shared_ptr<Lease>& lease) {
  if (args.node->checked.listeners[args.id.index].mode == ListenerMode::decide) {
    return std::make_shared<DecidingListener>(args, worker, lease);
  }
  return std::make_shared<WatchingListener>(args, worker, lease);
}

}  // namespace troupe
