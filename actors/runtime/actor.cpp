#include "actors/runtime/actor.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe {

std::function<void()> countdown(std::size_t calls, std::function<void()> done) {
  return [left = std::make_shared<std::size_t>(calls), all_done = std::move(done)] {
    if (--*left == 0) all_done();
  };
}

Actor::Actor(const ActorArgs& args, std::string name)
    : context_(args.context), node_(args.node), id_(args.id), name_(std::move(name)) {
  handlers_[typeid(Continuation)] = [](std::any& body) { std::any_cast<Continuation&>(body).run(); };
  // Every actor is sent the roster, and few need it.
  handlers_[typeid(Roster)] = [](std::any&) {};
}

void Actor::deliver(Envelope& envelope) {
  const bool checks_term = id_.role != Role::node_agent && id_.role != Role::coordinator;
  if (!presence_ || (checks_term && envelope.term && *envelope.term != context_.term())) return;
  sender_ = envelope.from;
  try {
    receive(envelope);
  } catch (...) {
    tell({Role::node_agent}, StopRequest{failure(0, {.error = current_exception_message()})});
  }
}

void Actor::receive(Envelope& envelope) {
  const auto handler = handlers_.find(envelope.message.type());
  if (handler == handlers_.end()) throw Error(fmt::format("it has no handler for {}", envelope.message.type().name()));
  handler->second(envelope.message);
}

void Actor::tell(ActorId to, std::any message) const { context_.send(to, {context_.node(), std::move(message)}); }

void Actor::tell(NodeId node, Role role, std::any message) const { context_.tell(node, {role}, std::move(message)); }

void Actor::tell_coordinator(std::any message) const { tell(context_.leader(), Role::coordinator, std::move(message)); }

void Actor::set_timer(Seconds wait, std::function<void()> action) const {
  Continuation fire{[presence = std::weak_ptr(presence_), action = std::move(action)] {
    if (!presence.expired()) action();
  }};
  context_.send_at(after(context_.now(), wait), id_, {context_.node(), std::move(fire)});
}

Stop Actor::failure(std::uint64_t step, const TaskOutcome& outcome) const {
  return {.reason = StopReason::failed,
          .detail = fmt::format("{} failed{}: {}", name_, step == 0 ? "" : fmt::format(" in step {}", step),
                                outcome.error.value_or("")),
          .actor = name_,
          .step = step,
          .bad_input = outcome.bad_input};
}

void Actor::offload(WorkerTask task) {
  // A task that overruns outlives the run, so it keeps its actor alive.
  auto work = [self = shared_from_this(), body = std::move(task.work)] { body(); };
  auto done = [this, presence = std::weak_ptr(presence_), step = task.step, succeeded = std::move(task.done),
               failed = std::move(task.failed)](const TaskOutcome& outcome) {
    if (presence.expired()) return;
    if (outcome.completed && succeeded) succeeded();
    if (!outcome.error) return;
    if (failed) return failed(outcome);
    tell({Role::node_agent}, StopRequest{failure(step, outcome)});
  };
  context_.run(task.worker, task.kind, std::move(work), id_, std::move(done));
}

void Actor::offload_parts(std::size_t size, std::uint64_t step, const std::function<void(Range)>& work,
                          std::function<void()> done, TaskKind kind,
                          const std::function<void(const TaskOutcome&)>& failed) {
  // Below this, waking a thread costs more than it saves.
  constexpr std::size_t smallest_part = 16384;
  const auto parts = std::clamp<std::size_t>(size / smallest_part, 1, node_->placement.compute_threads());
  const auto finish_part = countdown(parts, std::move(done));
  for (std::uint32_t part = 0; part < parts; ++part) {
    offload({.worker = {ThreadRole::trainer, part},
             .kind = kind,
             .step = step,
             .work = [work, range = Range{0, size}.part(part, parts)] { work(range); },
             .done = finish_part,
             .failed = failed});
  }
}

void Actor::offload_to_trainers(const TrainersTask& task) {
  const auto finish_one = countdown(node_->placement.trainers, task.done);
  for (std::uint32_t trainer = 0; trainer < node_->placement.trainers; ++trainer) {
    const auto cause = std::make_shared<std::optional<std::string>>();
    offload({.worker = task.on_watch_thread ? watch_thread(trainer) : WorkerId{ThreadRole::trainer, trainer},
             .kind = task.kind,
             .step = task.step,
             .work =
                 [work = task.work, trainer, cause] {
                   try {
                     work(trainer);
                   } catch (const ExchangeError& error) {
                     *cause = error.what();
                   }
                 },
             .done = [cause, finish_one, broke = task.exchange_broke] { *cause ? broke(**cause) : finish_one(); }});
  }
}

std::function<void(const std::string&)> Actor::report_broken_exchange(std::uint64_t round) const {
  return [this, round](const std::string& cause) { tell_coordinator(BrokenExchange{round, cause}); };
}

void Actor::retire_after(WorkerId worker, std::function<void()> last) {
  offload({.worker = worker,
           .kind = TaskKind::callback,
           .work = std::move(last),
           .done = [this] { tell({Role::node_agent}, Retired{}); },
           .failed =
               [this](const TaskOutcome& outcome) {
                 tell({Role::node_agent}, StopRequest{failure(0, outcome)});
                 tell({Role::node_agent}, Retired{});
               }});
}

}  // namespace troupe
