#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include "actors/runtime/messages.hpp"
#include "comm/codec.hpp"
#include "core/threads.hpp"

namespace troupe {

class Actor;

struct Envelope {
  NodeId from = 0;
  std::any message;
  /// On a message from another node, the term of the leader that it follows.
  std::optional<std::uint64_t> term{};
};

struct WorkerId {
  ThreadRole role = ThreadRole::trainer;
  std::uint32_t index = 0;

  auto operator<=>(const WorkerId&) const = default;
};

enum class TaskKind : std::uint8_t {
  /// Not needed once the run is stopping: it is then skipped, and what it throws is ignored.
  compute,
  /// As `compute`, but it waits for an idle moment.
  prefetch,
  /// Always runs.
  callback,
  /// As `callback`, and is not hurried when the run is stopping.
  write,
};

/// How a task ended. If there is an error, the task threw or overran.
struct TaskOutcome {
  bool completed = false;
  std::optional<std::string> error{};
  bool bad_input = false;
};

/// Everything outside one node's actors: mailboxes, threads, the clock and the network. Actors reach the world
/// only through it, so that a test can replace it. Handlers run one at a time, and never block.
class ActorContext : public std::enable_shared_from_this<ActorContext> {
 public:
  ActorContext(NodeId node, bool leads) : node_(node), leader_(leads ? node : unknown_leader) {}
  virtual ~ActorContext() = default;

  [[nodiscard]] NodeId node() const { return node_; }
  /// The node that runs the coordinator, as far as this one knows.
  [[nodiscard]] NodeId leader() const { return leader_; }
  [[nodiscard]] bool leads() const { return leader_ == node_; }
  /// Nodes that call this one to join are sent on to `address`, unless this one leads.
  void set_leader(NodeId leader, const std::string& address = "") {
    leader_ = leader;
    refer_callers_to(address);
  }
  /// Of the last roster. See `Actor::deliver`.
  [[nodiscard]] std::uint64_t term() const { return term_; }
  void set_term(std::uint64_t term) { term_ = term; }
  /// It does not change once the actors have started.
  [[nodiscard]] Codec& codec() { return codec_; }
  [[nodiscard]] virtual Time now() const = 0;

  virtual void spawn(ActorId id, std::shared_ptr<Actor> actor) = 0;
  /// Ends an actor at once. Its timers and its tasks' continuations are dropped.
  virtual void dismiss(ActorId id) = 0;
  virtual void send(ActorId to, Envelope envelope) = 0;
  /// As `send`, from outside a handler.
  virtual void post(ActorId to, Envelope envelope) { send(to, std::move(envelope)); }
  virtual void send_at(Time time, ActorId to, Envelope envelope) = 0;

  /// For a host's thread: a function that posts to the actor, for as long as the run lasts.
  [[nodiscard]] std::function<void(std::any)> mailbox_of(ActorId to) {
    return [weak = weak_from_this(), to](std::any message) {
      if (const auto context = weak.lock()) context->post(to, {context->node(), std::move(message)});
    };
  }

  /// To an actor on any node, this one included. Messages to one node arrive in order, except that one without
  /// tensors may overtake one with them.
  void tell(NodeId to_node, ActorId to, std::any message) {
    if (to_node == node_) return send(to, {to_node, std::move(message)});
    send_to_node(to_node, codec_.encode({to, std::move(message), term_}));
  }
  /// The node agent hears LinkUp or LinkDown.
  virtual void dial(NodeId peer, const std::string& address, Seconds patience) = 0;
  /// Dials `unknown_leader` at those addresses, and at the one that the node was given to join.
  virtual void find_leader(const std::vector<std::string>& addresses, Seconds patience) = 0;
  /// An open link still ends in LinkDown, because its LinkUp may be waiting in the mailbox.
  virtual void hang_up(NodeId peer) = 0;

  /// Runs `work` on a worker's thread, after its earlier tasks, and then `done` as the actor `owner`.
  virtual void run(WorkerId worker, TaskKind kind, std::function<void()> work, ActorId owner,
                   std::function<void(const TaskOutcome&)> done) = 0;
  [[nodiscard]] virtual std::stop_token stop_token() const = 0;
  virtual void request_stop() = 0;

  /// Ends all actors, workers and links, and then hands the result to the host.
  virtual void close(Result result) = 0;

 private:
  virtual void send_to_node(NodeId node, Payload payload) = 0;
  virtual void refer_callers_to(const std::string& address) = 0;

  NodeId node_;
  NodeId leader_;
  std::uint64_t term_ = 0;
  Codec codec_;
};

}  // namespace troupe
