#include "actors/stage/live_stage.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/actor.hpp"

namespace troupe {

LiveStage::LiveStage(Facilities facilities, std::uint64_t run, NodeId node)
    : facilities_(std::move(facilities)),
      run_(run),
      node_(node),
      trainer_threads_(facilities_.trainer_threads),
      tiles_(trainer_threads_.size(),
             [this] {
               for (Worker* worker : trainer_threads_) {
                 if (worker != nullptr) worker->wake();
               }
             }),
      stagehand_(facilities_.actors.spawn(
          [](Envelope& envelope) { std::get<Continuation>(std::get<LocalMessage>(envelope.message)).run(); })) {}

Envelope LiveStage::chore(void (LiveStage::*function)()) {
  return {node_, Continuation{[weak = weak_from_this(), function] {
            if (const auto self = weak.lock()) ((*self).*function)();
          }}};
}

void LiveStage::spawn(ActorId id, std::shared_ptr<Actor> actor) {
  const std::scoped_lock lock(mailboxes_mutex_);
  mailboxes_[id] =
      facilities_.actors.spawn([weak = std::weak_ptr(actor), open = std::weak_ptr(stagehand_)](Envelope& envelope) {
        // An actor whose task overran is still alive after the run, but must hear nothing more.
        if (const auto alive = weak.lock(); alive && !open.expired()) alive->deliver(envelope);
      });
  actors_[id] = std::move(actor);
}

void LiveStage::open(FloatPool pool, std::size_t largest_letter, std::string starting_notes) {
  constexpr std::size_t most_message_bytes = 256U << 20U;
  // Until every actor has its first message, no other can be sent.
  const std::scoped_lock lock(mailboxes_mutex_);
  if (facilities_.transport != nullptr) {
    open_port({.run = run_,
               .node = node_,
               .limits = {most_message_bytes, largest_letter},
               .pool = std::move(pool),
               .starting_notes = std::move(starting_notes)});
  }
  for (const auto& [id, actor] : actors_) {
    ActorSystem::send(mailboxes_.at(id), {node_, Continuation{[starting = actor.get()] { starting->start(); }}});
  }
  facilities_.actors.wake();
}

void LiveStage::open_port(Port port) {
  const auto self = shared_from_this();
  port.on_up = [self](NodeId peer, const std::string& address, const std::string&) {
    self->hand_in({Role::member}, {self->node_, LinkUp{peer, address}});
  };
  port.on_down = [self](NodeId peer, const std::string& cause, LinkFailure failure) {
    self->hand_in({Role::member}, {self->node_, LinkDown{peer, cause, failure}});
  };
  port.on_parcel = [self](NodeId peer, const Parcel& parcel) {
    Letter letter = decode_letter(parcel);
    self->hand_in(letter.to, {peer, std::move(letter.message)});
  };
  facilities_.transport->open(std::move(port));
}

void LiveStage::send(ActorId to, Envelope envelope) {
  const std::scoped_lock lock(mailboxes_mutex_);
  if (const auto mailbox = mailboxes_.find(to); mailbox != mailboxes_.end())
    ActorSystem::send(mailbox->second, std::move(envelope));
}

void LiveStage::post(ActorId to, Envelope envelope) {
  // The lock also keeps the run from ending, and so the runtime from going, before the wake-up.
  const std::scoped_lock lock(mailboxes_mutex_);
  const auto mailbox = mailboxes_.find(to);
  if (mailbox == mailboxes_.end()) return;
  ActorSystem::send(mailbox->second, std::move(envelope));
  facilities_.actors.wake();
}

void LiveStage::hand_in(ActorId to, Envelope envelope) {
  send(to, std::move(envelope));
  facilities_.actors.run_handlers();
}

void LiveStage::send_at(Time time, ActorId to, Envelope envelope) {
  facilities_.actors.send_at(time, mailboxes_.at(to), std::move(envelope));
}

void LiveStage::send_to_node(NodeId node, const Letter& letter) {
  facilities_.transport->send(run_, node, encode(letter));
}

void LiveStage::dial(NodeId peer, const std::string& address, Seconds patience) {
  if (peer == coordinator_node) return facilities_.transport->dial(run_, peer, facilities_.coordinator, patience);
  std::vector<Endpoint> endpoints = resolve(address);
  // A node that reached the coordinator over loopback is on the coordinator's machine.
  const Endpoint& coordinator = facilities_.coordinator.at(0);
  if (endpoints[0].is_loopback() && !coordinator.is_loopback())
    endpoints = {coordinator.with_port(endpoints[0].port())};
  facilities_.transport->dial(run_, peer, std::move(endpoints), patience);
}

void LiveStage::hang_up(NodeId peer) { facilities_.transport->hang_up(run_, peer); }

// The trainers' threads start together, since one that never gets a task still helps the others.
void LiveStage::start_worker(WorkerId id) {
  if (workers_.contains(id)) return;
  for (std::uint32_t i = 0; id.role == ThreadRole::trainer && i < trainer_threads_.size(); ++i) {
    const WorkerId own{ThreadRole::trainer, i};
    trainer_threads_[i] = &workers_.try_emplace(own, own, facilities_.threads, stop_token(), &tiles_).first->second;
  }
  workers_.try_emplace(id, id, facilities_.threads, stop_token(), nullptr);
}

void LiveStage::run(WorkerId worker, TaskKind kind, std::function<void()> work, ActorId owner,
                    std::function<void(const TaskOutcome&)> done) {
  auto report = [this, owner, done = std::move(done)](const TaskOutcome& outcome) mutable {
    hand_in(owner, {node_, Continuation{[done = std::move(done), outcome] { done(outcome); }}});
  };
  try {
    start_worker(worker);
  } catch (const std::system_error& error) {
    return report({.error = fmt::format("cannot start a thread: {}", error.what())});
  }
  workers_.at(worker).push({kind, std::move(work), std::move(report)});
  if (!std::exchange(watching_, true)) watch_workers_later();
}

void LiveStage::watch_workers_later() {
  const Seconds period = std::min({facilities_.callback_timeout / 4, facilities_.stop_timeout / 4, Seconds(1)});
  facilities_.actors.send_at(after(now(), period), stagehand_, chore(&LiveStage::watch_workers));
}

void LiveStage::watch_workers() {
  if (!stagehand_) return;
  watching_ = false;
  for (auto& [id, worker] : workers_) {
    watching_ |= !worker.is_idle();
    const std::optional<Worker::Running> task = worker.running();
    if (!task) continue;
    const bool is_hurried = stop_requested_at_ && task->kind != TaskKind::write;
    if (now() - task->since > facilities_.callback_timeout) {
      request_stop();
      worker.give_up_on(task->since, fmt::format("it did not return within the callback timeout of {:g} s",
                                                 facilities_.callback_timeout.count()));
    } else if (is_hurried && now() - std::max(task->since, *stop_requested_at_) > facilities_.stop_timeout) {
      worker.give_up_on(task->since, fmt::format("it did not return within {:g} s of being asked to stop",
                                                 facilities_.stop_timeout.count()));
    }
  }
  if (watching_) watch_workers_later();
}

void LiveStage::request_stop() {
  if (stop_.request_stop()) stop_requested_at_ = now();
}

void LiveStage::close(Result result) {
  closing_with_ = std::move(result);
  ActorSystem::send(stagehand_, chore(&LiveStage::strike));
}

// The stagehand does this so that every actor, and with it the host's job, is gone before the host hears.
void LiveStage::strike() {
  if (facilities_.transport != nullptr) facilities_.transport->close(run_, closing_with_->stop.detail);
  {
    const std::scoped_lock lock(mailboxes_mutex_);
    mailboxes_.clear();
  }
  stagehand_.reset();
  for (std::atomic<Worker*>& worker : trainer_threads_) worker = nullptr;
  for (auto& [id, worker] : workers_) worker.quit();
  actors_.clear();
  const std::scoped_lock lock(result_mutex_);
  result_ = std::move(closing_with_);
  result_signal_.notify_all();
}

std::optional<Result> LiveStage::wait_until(Time deadline) {
  std::unique_lock lock(result_mutex_);
  if (!result_signal_.wait_until(lock, deadline, [&] { return result_.has_value(); })) return std::nullopt;
  for (auto& [id, worker] : workers_) worker.join();
  return result_;
}

bool LiveStage::is_finished() {
  const std::scoped_lock lock(result_mutex_);
  return result_ && std::ranges::all_of(workers_, [](auto& entry) { return entry.second.join(); });
}

void LiveStage::join_all() {
  const std::scoped_lock lock(result_mutex_);
  workers_.clear();
}

}  // namespace troupe
