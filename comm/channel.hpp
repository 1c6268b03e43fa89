#pragma once

// Asio is slow to compile, so nothing outside comm/ includes this.

#include <functional>

#include "comm/link.hpp"
#include "comm/socket.hpp"
#include "comm/tls_stream.hpp"

namespace troupe {

using Tcp = asio::ip::tcp;

inline Tcp::endpoint to_asio(const Endpoint& endpoint) {
  return {asio::ip::make_address(endpoint.address()), endpoint.port()};
}

inline Endpoint from_asio(const Tcp::endpoint& endpoint) { return {endpoint.address().to_string(), endpoint.port()}; }

// Asio's own sockets would be inherited by child processes, which would then keep a dead node's links open.

Descriptor open_socket(const Tcp& protocol);
/// Nothing if nobody is waiting.
std::optional<Tcp::socket> accept_from(Tcp::acceptor& listener);

/// One connection, plain or under TLS, that carries a link's frames.
class Channel : public std::enable_shared_from_this<Channel> {
 public:
  struct Handlers {
    /// If it throws, that is the channel's error.
    std::function<void(const Payload&)> on_payload;
    /// Bytes have come, even if no payload is whole.
    std::function<void()> on_bytes;
    /// An InputError means that the other end is not of this cluster.
    std::function<void(const std::exception&)> on_error;
  };

  Channel(Tcp::socket socket, const std::optional<Tls>& tls, Link::Limits limits, Handlers handlers);

  /// One of these two comes first.
  void connect(const Endpoint& endpoint);
  void answer();

  void send(Payload payload);
  void send_heartbeat();
  /// Sends what is queued, and then tells the other end that nothing more will come.
  void finish_writing();
  /// Tries once to send it, without TLS.
  void send_in_the_clear(Payload payload);
  /// No handler is called after this.
  void close();

  [[nodiscard]] Link& link() { return link_; }
  [[nodiscard]] bool has_unread_bytes() const;
  /// By the other end.
  [[nodiscard]] bool has_been_closed();
  [[nodiscard]] Endpoint own_end() const { return from_asio(socket_.local_endpoint()); }
  [[nodiscard]] Endpoint other_end() const { return from_asio(socket_.remote_endpoint()); }

 private:
  void shake_hands(TlsStream::Side side);
  void begin();
  void read();
  void write();
  /// Returns whether the channel can go on.
  bool check(const std::error_code& error);

  Tcp::socket socket_;
  std::optional<TlsStream> tls_;
  Link link_;
  Handlers handlers_;
  bool may_write_ = false;
  bool finishes_ = false;
};

}  // namespace troupe
