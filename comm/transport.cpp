#include "comm/transport.hpp"

#include <sys/eventfd.h>

#include <cerrno>
#include <mutex>

#include "comm/connection_manager.hpp"
#include "core/text.hpp"
#include "troupe/error.hpp"

namespace troupe {

/// The thread that owns the connections, and the queue by which others reach it.
class Transport::Loop {
 public:
  using Command = std::function<void(ConnectionManager&)>;

  Loop(TransportOptions options, const ThreadStarter& threads, Log log)
      : connections_(std::move(options), std::move(log)), interrupt_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
    if (!interrupt_) throw Error("cannot start the network: " + system_message(errno));
    thread_ = threads.start(ThreadRole::network, 0, [this] { run(); });
  }

  ~Loop() {
    post([this](ConnectionManager& connections) {
      connections.close_all();
      stopping_ = true;
    });
  }

  void post(Command command) {
    std::unique_lock lock(mutex_);
    commands_.push_back(std::move(command));
    if (!std::exchange(waiting_, false)) return;
    lock.unlock();
    eventfd_write(interrupt_.get(), 1);
  }

 private:
  void run() {
    while (true) {
      for (const Command& command : take_commands()) command(connections_);
      connections_.flush();
      if (stopping_ && connections_.is_idle()) return;
      eventfd_t count = 0;
      if (connections_.serve(interrupt_, prepare_to_wait())) eventfd_read(interrupt_.get(), &count);
    }
  }

  std::vector<Command> take_commands() {
    const std::scoped_lock lock(mutex_);
    waiting_ = false;
    return std::exchange(commands_, {});
  }

  bool prepare_to_wait() {
    const std::scoped_lock lock(mutex_);
    return waiting_ = commands_.empty();
  }

  ConnectionManager connections_;
  Descriptor interrupt_;
  std::mutex mutex_;
  std::vector<Command> commands_;
  bool waiting_ = false;
  bool stopping_ = false;
  std::jthread thread_;
};

Transport::Transport(TransportOptions options, const ThreadStarter& threads, Log log)
    : loop_(std::make_unique<Loop>(std::move(options), threads, std::move(log))) {}

Transport::~Transport() = default;

void Transport::open(Port port) {
  loop_->post([port = std::move(port)](ConnectionManager& connections) { connections.open(port); });
}

void Transport::close(std::uint64_t run, std::string reason) {
  loop_->post([run, reason = std::move(reason)](ConnectionManager& connections) { connections.close(run, reason); });
}

void Transport::dial(std::uint64_t run, NodeId peer, std::vector<Endpoint> endpoints, Seconds patience) {
  loop_->post([=, endpoints = std::move(endpoints)](ConnectionManager& connections) {
    connections.dial(run, peer, endpoints, patience);
  });
}

void Transport::send(std::uint64_t run, NodeId peer, Payload payload) {
  loop_->post([=, payload = std::move(payload)](ConnectionManager& connections) mutable {
    connections.send(run, peer, std::move(payload));
  });
}

void Transport::hang_up(std::uint64_t run, NodeId peer) {
  loop_->post([=](ConnectionManager& connections) { connections.hang_up(run, peer); });
}

}  // namespace troupe
