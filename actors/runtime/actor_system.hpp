#pragma once

#include <functional>
#include <memory>

#include "core/threads.hpp"

namespace troupe {

struct Envelope;

/// CAF, behind the few calls that Troupe makes: no other file includes it.
///
/// Its scheduler runs one handler at a time, and on whichever of the runtime's threads has just sent a message. A
/// trainer that finishes a portion thus runs the handlers that give it its next task, and never sleeps in between.
class ActorSystem {
 public:
  class Mailbox;
  using Address = std::shared_ptr<const Mailbox>;

  explicit ActorSystem(const ThreadStarter& threads);
  /// Every address must be gone by now.
  ~ActorSystem();

  /// The actor ends when its address goes.
  Address spawn(std::function<void(Envelope&)> receive);
  /// From outside a handler, follow it with `run_handlers` or `wake`.
  static void send(const Address& to, Envelope envelope);
  /// Only from a handler.
  void send_at(Time time, const Address& to, Envelope envelope);

  /// Runs waiting handlers on this thread, unless another is doing so.
  void run_handlers();
  /// Has the system's own thread run them. For the host's threads.
  void wake();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace troupe
