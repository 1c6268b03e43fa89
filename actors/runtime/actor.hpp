#pragma once

#include <memory>
#include <string>
#include <typeindex>
#include <unordered_map>

#include "actors/compute/node.hpp"
#include "actors/runtime/context.hpp"

namespace troupe {

/// What every actor is made from.
struct ActorArgs {
  ActorContext& context;
  std::shared_ptr<const Node> node;
  ActorId id;
};

/// Slow work, for a worker's thread.
struct WorkerTask {
  WorkerId worker{};
  TaskKind kind = TaskKind::compute;
  /// For errors.
  std::uint64_t step = 0;
  std::function<void()> work{};
  std::function<void()> done{};
  /// Without it, a failure fails the run.
  std::function<void(const TaskOutcome&)> failed{};
};

/// A GPU's second thread, which is free while its trainer's waits for NCCL.
constexpr WorkerId watch_thread(std::uint32_t card) { return {ThreadRole::network, card + 1}; }

/// The same work for each of the node's trainers.
struct TrainersTask {
  bool on_watch_thread = false;
  TaskKind kind = TaskKind::compute;
  std::uint64_t step = 0;
  std::function<void(std::uint32_t trainer)> work{};
  std::function<void()> done = [] {};
  /// Called in place of `done` for a trainer whose work threw ExchangeError.
  std::function<void(const std::string& cause)> exchange_broke{};
};

/// A function that calls `done` when it has itself been called so many times.
std::function<void()> countdown(std::size_t calls, std::function<void()> done);

class Actor : public std::enable_shared_from_this<Actor> {
 public:
  virtual ~Actor() = default;

  /// An exception in a handler fails the run, and so does a message that has no handler. What another node sent under
  /// another leader is dropped, except by the node agent and the coordinator, which also hear from nodes that join.
  void deliver(Envelope& envelope);
  /// For `ActorContext::dismiss`.
  void dismiss() { presence_.reset(); }
  /// Runs before any message is handled.
  virtual void start() {}

 protected:
  Actor(const ActorArgs& args, std::string name);

  /// From now on, messages of these types go to the overloads of `handler->on`.
  template <class... Messages, class Handler>
  void handle(Handler* handler) {
    ((handlers_[typeid(Messages)] = [handler](std::any& body) { handler->on(std::any_cast<Messages&>(body)); }), ...);
  }
  /// Calls the message's handler.
  virtual void receive(Envelope& envelope);

  [[nodiscard]] ActorContext& context() const { return context_; }
  [[nodiscard]] const Node& node() const { return *node_; }
  [[nodiscard]] const CheckedJob& checked() const { return node_->checked; }
  [[nodiscard]] const Job& job() const { return node_->checked.job; }
  [[nodiscard]] ActorId id() const { return id_; }
  /// The node that the message in hand came from.
  [[nodiscard]] NodeId sender() const { return sender_; }
  void rename(std::string name) { name_ = std::move(name); }

  void tell(ActorId to, std::any message) const;
  void tell(NodeId node, Role role, std::any message) const;
  void tell_coordinator(std::any message) const;
  void set_timer(Seconds wait, std::function<void()> action) const;

  /// The run's reason to stop, when a task of this actor has failed.
  [[nodiscard]] Stop failure(std::uint64_t step, const TaskOutcome& outcome) const;
  /// Runs a task on a worker's thread, since handlers must not block.
  void offload(WorkerTask task);
  /// Shares [0, size) among the compute threads, and calls `done` when all have finished. `failed` is as a task's.
  void offload_parts(std::size_t size, std::uint64_t step, const std::function<void(Range)>& work,
                     std::function<void()> done, TaskKind kind = TaskKind::compute,
                     const std::function<void(const TaskOutcome&)>& failed = {});
  void offload_to_trainers(const TrainersTask& task);
  [[nodiscard]] std::function<void(const std::string&)> report_broken_exchange(std::uint64_t round) const;
  /// Answers Retire, once the worker has finished its tasks and then run `last`.
  void retire_after(WorkerId worker, std::function<void()> last = [] {});

 private:
  ActorContext& context_;
  std::shared_ptr<const Node> node_;
  ActorId id_;
  std::string name_;
  NodeId sender_ = 0;
  /// Continuations hold it weakly, since they may reach a later actor of the same id.
  std::shared_ptr<bool> presence_ = std::make_shared<bool>();
  std::unordered_map<std::type_index, std::function<void(std::any&)>> handlers_;
};

}  // namespace troupe
