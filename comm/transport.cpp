#include "comm/transport.hpp"

#include <asio/executor_work_guard.hpp>
#include <asio/post.hpp>
#include <asio/strand.hpp>

#include "comm/connection_manager.hpp"

namespace troupe {

/// The thread that owns the connections.
class Transport::Loop {
 public:
  Loop(TransportOptions options, const ThreadStarter& threads, Log log)
      : connections_(io_, std::move(options), std::move(log)),
        thread_(threads.start(ThreadRole::network, 0, [this] { io_.run(); })) {}

  ~Loop() {
    post([](ConnectionManager& connections) { connections.close_all(); });
    keep_running_.reset();
  }

  void post(std::function<void(ConnectionManager&)> command) {
    asio::post(in_order_, [this, command = std::move(command)] { command(connections_); });
  }

 private:
  asio::io_context io_{1};
  asio::executor_work_guard<asio::io_context::executor_type> keep_running_{io_.get_executor()};
  /// Actors also run on this thread. The context alone would let other threads' later messages overtake theirs.
  asio::strand<asio::io_context::executor_type> in_order_{io_.get_executor()};
  ConnectionManager connections_;
  std::jthread thread_;
};

Transport::Transport(TransportOptions options, const ThreadStarter& threads, Log log) {
  try {
    loop_ = std::make_unique<Loop>(std::move(options), threads, std::move(log));
  } catch (const std::system_error& error) {
    throw Error("cannot start the network: " + error.code().message());
  }
}

Transport::~Transport() = default;

void Transport::open(Port port) {
  loop_->post([port = std::move(port)](ConnectionManager& connections) { connections.open(port); });
}

void Transport::close(std::uint64_t run, std::string reason) {
  loop_->post([run, reason = std::move(reason)](ConnectionManager& connections) { connections.close(run, reason); });
}

void Transport::set_leader(std::uint64_t run, bool leads, std::string address) {
  loop_->post([=, address = std::move(address)](ConnectionManager& connections) {
    connections.set_leader(run, leads, address);
  });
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
