#include "actors/runtime/live_context.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "actors/runtime/actor.hpp"

namespace troupe {

LiveContext::LiveContext(RuntimeServices services, std::uint64_t run, NodeId node, bool leads)
    : ActorContext(node, leads),
      services_(std::move(services)),
      run_(run),
      trainer_threads_(services_.trainer_threads),
      tiles_(trainer_threads_.size(),
             [this] {
               for (Worker* worker : trainer_threads_) {
                 if (worker != nullptr) worker->wake();
               }
             }),
      supervisor_(
          services_.actors.spawn([](Envelope& envelope) { std::any_cast<Continuation&>(envelope.message).run(); })) {}

Envelope LiveContext::internal_task(void (LiveContext::*function)()) {
  return {node(), Continuation{[weak = weak_from_this(), function] {
            if (const auto self = weak.lock()) (dynamic_cast<LiveContext&>(*self).*function)();
          }}};
}

void LiveContext::spawn(ActorId id, std::shared_ptr<Actor> actor) {
  const std::scoped_lock lock(mailboxes_mutex_);
  mailboxes_[id] =
      services_.actors.spawn([weak = std::weak_ptr(actor), open = std::weak_ptr(supervisor_)](Envelope& envelope) {
        // An actor whose task overran is still alive after the run, but must hear nothing more.
        if (const auto alive = weak.lock(); alive && !open.expired()) alive->deliver(envelope);
      });
  actors_[id] = std::move(actor);
}

void LiveContext::dismiss(ActorId id) {
  const std::scoped_lock lock(mailboxes_mutex_);
  mailboxes_.erase(id);
  actors_.extract(id).mapped()->dismiss();
}

void LiveContext::open(FloatPool pool, std::size_t largest_message, std::string starting_notes) {
  constexpr std::size_t most_message_bytes = 256U << 20U;
  // Until every actor has its first message, no other can be sent.
  const std::scoped_lock lock(mailboxes_mutex_);
  if (services_.transport != nullptr) {
    open_port({.run = run_,
               .node = node(),
               .leads = leads(),
               .limits = {most_message_bytes, largest_message},
               .pool = std::move(pool),
               .starting_notes = std::move(starting_notes)});
  }
  for (const auto& [id, actor] : actors_) {
    ActorSystem::send(mailboxes_.at(id), {node(), Continuation{[starting = actor.get()] { starting->start(); }}});
  }
  services_.actors.wake();
}

void LiveContext::open_port(Port port) {
  const auto self = std::static_pointer_cast<LiveContext>(shared_from_this());
  port.on_up = [self](const LinkUp& link) { self->deliver_now({Role::node_agent}, {self->node(), link}); };
  port.on_down = [self](const LinkDown& link) { self->deliver_now({Role::node_agent}, {self->node(), link}); };
  port.on_payload = [self](NodeId peer, const Payload& payload) {
    Message message = self->codec().decode(payload);
    self->deliver_now(message.to, {peer, std::move(message.body), message.term});
  };
  services_.transport->open(std::move(port));
}

void LiveContext::send(ActorId to, Envelope envelope) {
  const std::scoped_lock lock(mailboxes_mutex_);
  if (const auto mailbox = mailboxes_.find(to); mailbox != mailboxes_.end())
    ActorSystem::send(mailbox->second, std::move(envelope));
}

void LiveContext::post(ActorId to, Envelope envelope) {
  // The lock also keeps the run from ending, and so the runtime from going, before the wake-up.
  const std::scoped_lock lock(mailboxes_mutex_);
  const auto mailbox = mailboxes_.find(to);
  if (mailbox == mailboxes_.end()) return;
  ActorSystem::send(mailbox->second, std::move(envelope));
  services_.actors.wake();
}

void LiveContext::deliver_now(ActorId to, Envelope envelope) {
  send(to, std::move(envelope));
  services_.actors.run_handlers();
}

void LiveContext::send_at(Time time, ActorId to, Envelope envelope) {
  services_.actors.send_at(time, mailboxes_.at(to), std::move(envelope));
}

void LiveContext::send_to_node(NodeId node, Payload payload) {
  services_.transport->send(run_, node, std::move(payload));
}

// A node that reached the coordinator over loopback is on the coordinator's machine.
Endpoint LiveContext::endpoint_of(const std::string& address) const {
  const Endpoint endpoint = resolve(address).front();
  return services_.coordinator.empty() ? endpoint : endpoint.heard_from(services_.coordinator[0]);
}

void LiveContext::dial(NodeId peer, const std::string& address, Seconds patience) {
  services_.transport->dial(run_, peer, {endpoint_of(address)}, patience);
}

void LiveContext::find_leader(const std::vector<std::string>& addresses, Seconds patience) {
  std::vector<Endpoint> endpoints;
  endpoints.reserve(addresses.size() + services_.coordinator.size());
  for (const std::string& address : addresses) endpoints.push_back(endpoint_of(address));
  endpoints.insert(endpoints.end(), services_.coordinator.begin(), services_.coordinator.end());
  if (!endpoints.empty()) services_.transport->dial(run_, unknown_leader, std::move(endpoints), patience);
}

void LiveContext::refer_callers_to(const std::string& address) {
  if (services_.transport == nullptr) return;
  std::vector<Endpoint> endpoints;
  if (!leads() && !address.empty()) endpoints = {endpoint_of(address)};
  services_.transport->set_leader(run_, leads(), endpoints.empty() ? "" : endpoints[0].text());
  // The first coordinator is best reached as it was in this run.
  if (term() == 0 && !services_.coordinator.empty()) endpoints.clear();
  services_.leader.set({leads(), std::move(endpoints)});
}

void LiveContext::hang_up(NodeId peer) { services_.transport->hang_up(run_, peer); }

// The trainers' threads start together, since one that never gets a task still helps the others.
void LiveContext::start_worker(WorkerId id) {
  if (workers_.contains(id)) return;
  for (std::uint32_t i = 0; id.role == ThreadRole::trainer && i < trainer_threads_.size(); ++i) {
    const WorkerId own{ThreadRole::trainer, i};
    trainer_threads_[i] = &workers_.try_emplace(own, own, services_.threads, stop_token(), &tiles_).first->second;
  }
  workers_.try_emplace(id, id, services_.threads, stop_token(), nullptr);
}

void LiveContext::run(WorkerId worker, TaskKind kind, std::function<void()> work, ActorId owner,
                      std::function<void(const TaskOutcome&)> done) {
  auto report = [this, owner, done = std::move(done)](const TaskOutcome& outcome) mutable {
    deliver_now(owner, {node(), Continuation{[done = std::move(done), outcome] { done(outcome); }}});
  };
  try {
    start_worker(worker);
  } catch (const std::system_error& error) {
    return report({.error = fmt::format("cannot start a thread: {}", error.what())});
  }
  workers_.at(worker).push({kind, std::move(work), std::move(report)});
  if (!std::exchange(watching_, true)) watch_workers_later();
}

void LiveContext::watch_workers_later() {
  const Seconds period = std::min({services_.callback_timeout / 4, services_.stop_timeout / 4, Seconds(1)});
  services_.actors.send_at(after(now(), period), supervisor_, internal_task(&LiveContext::watch_workers));
}

void LiveContext::watch_workers() {
  if (!supervisor_) return;
  watching_ = false;
  for (auto& [id, worker] : workers_) {
    watching_ |= !worker.is_idle();
    const std::optional<Worker::Running> task = worker.running();
    if (!task) continue;
    const bool is_hurried = stop_requested_at_ && task->kind != TaskKind::write;
    if (now() - task->since > services_.callback_timeout) {
      request_stop();
      worker.give_up_on(task->since, fmt::format("it did not return within the callback timeout of {:g} s",
                                                 services_.callback_timeout.count()));
    } else if (is_hurried && now() - std::max(task->since, *stop_requested_at_) > services_.stop_timeout) {
      worker.give_up_on(task->since, fmt::format("it did not return within {:g} s of being asked to stop",
                                                 services_.stop_timeout.count()));
    }
  }
  if (watching_) watch_workers_later();
}

void LiveContext::request_stop() {
  if (stop_.request_stop()) stop_requested_at_ = now();
}

void LiveContext::close(Result result) {
  closing_with_ = std::move(result);
  ActorSystem::send(supervisor_, internal_task(&LiveContext::shut_down));
}

// The supervisor does this so that every actor, and with it the host's job, is gone before the host hears.
void LiveContext::shut_down() {
  if (services_.transport != nullptr) services_.transport->close(run_, closing_with_->stop.detail);
  {
    const std::scoped_lock lock(mailboxes_mutex_);
    mailboxes_.clear();
  }
  supervisor_.reset();
  for (std::atomic<Worker*>& worker : trainer_threads_) worker = nullptr;
  for (auto& [id, worker] : workers_) worker.quit();
  actors_.clear();
  const std::scoped_lock lock(result_mutex_);
  result_ = std::move(closing_with_);
  result_signal_.notify_all();
}

std::optional<Result> LiveContext::wait_until(Time deadline) {
  std::unique_lock lock(result_mutex_);
  if (!result_signal_.wait_until(lock, deadline, [&] { return result_.has_value(); })) return std::nullopt;
  for (auto& [id, worker] : workers_) worker.join();
  return result_;
}

bool LiveContext::is_finished() {
  const std::scoped_lock lock(result_mutex_);
  return result_ && std::ranges::all_of(workers_, [](auto& entry) { return entry.second.join(); });
}

void LiveContext::join_all() {
  const std::scoped_lock lock(result_mutex_);
  workers_.clear();
}

}  // namespace troupe
