#include "actors/actor.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe {

std::function<void()> countdown(std::size_t calls, std::function<void()> done) {
  return [left = std::make_shared<std::size_t>(calls), all_done = std::move(done)] {
    if (--*left == 0) all_done();
  };
}

Actor::Actor(const Casting& casting, std::string name)
    : stage_(casting.stage), node_(casting.node), id_(casting.id), name_(std::move(name)) {}

void Actor::deliver(Envelope& envelope) {
  sender_ = envelope.from;
  try {
    if (const auto* continuation = std::get_if<Continuation>(std::get_if<LocalMessage>(&envelope.message))) {
      continuation->run();
    } else {
      receive(envelope);
    }
  } catch (...) {
    tell({Role::member}, StopRequest{failure(0, {.error = current_exception_message()})});
  }
}

void Actor::tell(ActorId to, LocalMessage message) const { stage_.send(to, {stage_.node(), std::move(message)}); }

void Actor::tell(ActorId to, WireMessage message) const { stage_.send(to, {stage_.node(), std::move(message)}); }

void Actor::tell(NodeId node, Role role, WireMessage message) const { stage_.tell(node, {role}, std::move(message)); }

void Actor::set_timer(Seconds wait, std::function<void()> action) const {
  stage_.send_at(after(stage_.now(), wait), id_, {stage_.node(), Continuation{std::move(action)}});
}

Stop Actor::failure(std::uint64_t step, const TaskOutcome& outcome) const {
  return {.reason = StopReason::failed,
          .detail = fmt::format("{} failed{}: {}", name_, step == 0 ? "" : fmt::format(" in step {}", step),
                                outcome.error.value_or("")),
          .actor = name_,
          .step = step,
          .bad_input = outcome.bad_input};
}

void Actor::offload(Task task) {
  // A task that overruns outlives the run, so it keeps its actor alive.
  auto work = [self = shared_from_this(), body = std::move(task.work)] { body(); };
  auto done = [this, step = task.step, succeeded = std::move(task.done),
               failed = std::move(task.failed)](const TaskOutcome& outcome) {
    if (outcome.completed && succeeded) succeeded();
    if (!outcome.error) return;
    if (failed) return failed(outcome);
    tell({Role::member}, StopRequest{failure(step, outcome)});
  };
  stage_.run(task.worker, task.kind, std::move(work), id_, std::move(done));
}

void Actor::offload_parts(std::size_t size, std::uint64_t step, const std::function<void(Range)>& work,
                          std::function<void()> done) {
  // Below this, waking a thread costs more than it saves.
  constexpr std::size_t smallest_part = 16384;
  const auto parts = std::clamp<std::size_t>(size / smallest_part, 1, node_->placement.compute_threads());
  const auto finish_part = countdown(parts, std::move(done));
  for (std::uint32_t part = 0; part < parts; ++part) {
    offload({.worker = {ThreadRole::trainer, part},
             .step = step,
             .work = [work, range = Range{0, size}.part(part, parts)] { work(range); },
             .done = finish_part});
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
  return [this, round](const std::string& cause) {
    tell(coordinator_node, Role::coordinator, BrokenExchange{round, cause});
  };
}

void Actor::retire_after(WorkerId worker, std::function<void()> last) {
  offload({.worker = worker,
           .kind = TaskKind::callback,
           .work = std::move(last),
           .done = [this] { tell({Role::member}, Retired{}); },
           .failed =
               [this](const TaskOutcome& outcome) {
                 tell({Role::member}, StopRequest{failure(0, outcome)});
                 tell({Role::member}, Retired{});
               }});
}

}  // namespace troupe
