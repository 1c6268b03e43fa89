#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "actors/runtime/actor_system.hpp"
#include "actors/runtime/context.hpp"
#include "actors/runtime/known_leader.hpp"
#include "actors/runtime/worker.hpp"
#include "comm/transport.hpp"

namespace troupe {

/// What a runtime lends to each of its runs.
struct RuntimeServices {
  ActorSystem& actors;
  /// Null for a process that works alone.
  Transport* transport;
  /// Where the node joins, looked up beforehand because a handler must not wait. Empty on the first coordinator.
  std::vector<Endpoint> coordinator;
  KnownLeader& leader;
  ThreadStarter threads;
  Seconds callback_timeout;
  Seconds stop_timeout;
  /// The threads that share the kernels' tiles.
  std::uint32_t trainer_threads;
};

/// The real context: CAF's mailboxes and clock, threads, and sockets.
class LiveContext final : public ActorContext {
 public:
  LiveContext(RuntimeServices services, std::uint64_t run, NodeId node, bool leads);

  // For the host's threads.

  /// Starts the actors that have been spawned. `largest_message` is in floats.
  void open(FloatPool pool, std::size_t largest_message, std::string starting_notes);
  /// Does nothing once the run is over.
  void post(ActorId to, Envelope envelope) override;
  /// The result, once the run's threads have ended, apart from any that overran.
  std::optional<Result> wait_until(Time deadline);
  /// Whether the run is over and has no thread left.
  bool is_finished();
  /// Once the run is over: waits for threads that overran.
  void join_all();

  // For actors.

  [[nodiscard]] Time now() const override { return Clock::now(); }
  void spawn(ActorId id, std::shared_ptr<Actor> actor) override;
  void dismiss(ActorId id) override;
  void send(ActorId to, Envelope envelope) override;
  void send_at(Time time, ActorId to, Envelope envelope) override;
  void dial(NodeId peer, const std::string& address, Seconds patience) override;
  void find_leader(const std::vector<std::string>& addresses, Seconds patience) override;
  void hang_up(NodeId peer) override;
  void run(WorkerId worker, TaskKind kind, std::function<void()> work, ActorId owner,
           std::function<void(const TaskOutcome&)> done) override;
  [[nodiscard]] std::stop_token stop_token() const override { return stop_.get_token(); }
  void request_stop() override;
  void close(Result result) override;

 private:
  void send_to_node(NodeId node, Payload payload) override;
  void refer_callers_to(const std::string& address) override;
  [[nodiscard]] Endpoint endpoint_of(const std::string& address) const;
  /// From a thread of the runtime's that is not in a handler.
  void deliver_now(ActorId to, Envelope envelope);
  Envelope internal_task(void (LiveContext::*function)());
  void open_port(Port port);
  /// Throws std::system_error if it has no thread and gets none.
  void start_worker(WorkerId id);
  void watch_workers_later();
  void watch_workers();
  void shut_down();

  RuntimeServices services_;
  std::uint64_t run_;
  std::stop_source stop_;
  /// Null until they have been started.
  std::vector<std::atomic<Worker*>> trainer_threads_;
  TilePool tiles_;

  // Used by handlers, and by the host only before they start or after the result is out.
  std::map<ActorId, std::shared_ptr<Actor>> actors_;
  std::map<WorkerId, Worker> workers_;
  std::optional<Time> stop_requested_at_;
  std::optional<Result> closing_with_;
  bool watching_ = false;

  std::mutex mailboxes_mutex_;
  std::map<ActorId, ActorSystem::Address> mailboxes_;
  ActorSystem::Address supervisor_;

  std::mutex result_mutex_;
  std::condition_variable result_signal_;
  std::optional<Result> result_;
};

}  // namespace troupe
