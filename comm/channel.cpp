#include "comm/channel.hpp"

#include <fmt/format.h>

#include "core/text.hpp"

namespace troupe {
namespace {

std::vector<asio::const_buffer> unsent_of(Link& link) {
  std::vector<asio::const_buffer> buffers;
  for (const std::span<const std::byte> part : link.unsent()) buffers.emplace_back(part.data(), part.size());
  return buffers;
}

}  // namespace

Descriptor open_socket(const Tcp& protocol) {
  Descriptor socket(::socket(protocol.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!socket) throw Error("cannot open a socket: " + system_message(errno));
  return socket;
}

std::optional<Tcp::socket> accept_from(Tcp::acceptor& listener) {
  Descriptor socket(accept4(listener.native_handle(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket && (errno == EAGAIN || errno == ECONNABORTED)) return std::nullopt;
  if (!socket) throw Error("cannot accept a connection: " + system_message(errno));
  return Tcp::socket(listener.get_executor(), listener.local_endpoint().protocol(), socket.release());
}

Channel::Channel(Tcp::socket socket, const std::optional<Tls>& tls, Link::Limits limits, Handlers handlers)
    : socket_(std::move(socket)), link_(limits), handlers_(std::move(handlers)) {
  socket_.set_option(Tcp::no_delay(true));
  socket_.non_blocking(true);
  if (tls) tls_.emplace(socket_, *tls);
}

void Channel::connect(const Endpoint& endpoint) {
  socket_.async_connect(to_asio(endpoint), [self = shared_from_this()](const std::error_code& error) {
    if (self->check(error)) self->shake_hands(TlsStream::Side::calling);
  });
}

void Channel::answer() { shake_hands(TlsStream::Side::called); }

void Channel::shake_hands(TlsStream::Side side) {
  if (!tls_) return begin();
  tls_->async_handshake(side, [self = shared_from_this()](const std::error_code& error, std::size_t /*bytes*/) {
    if (self->check(error)) self->begin();
  });
}

void Channel::begin() {
  may_write_ = true;
  write();
  read();
}

void Channel::send(Payload payload) {
  link_.send(std::move(payload));
  write();
}

void Channel::send_heartbeat() {
  link_.send_heartbeat();
  write();
}

void Channel::finish_writing() {
  finishes_ = true;
  write();
}

void Channel::send_in_the_clear(Payload payload) {
  Link plain({});
  plain.send(std::move(payload));
  std::error_code ignored;
  socket_.write_some(unsent_of(plain), ignored);
}

void Channel::close() {
  std::error_code ignored;
  std::ignore = socket_.close(ignored);
}

bool Channel::has_been_closed() {
  char byte = 0;
  return recv(socket_.native_handle(), &byte, 1, MSG_PEEK | MSG_DONTWAIT) == 0;
}

bool Channel::has_unread_bytes() const {
  std::error_code ignored;
  return socket_.available(ignored) > 0;
}

// NOLINTBEGIN(misc-no-recursion): each handler runs after the call that began it has returned

void Channel::read() {
  auto done = [this, self = shared_from_this()](const std::error_code& error, std::size_t bytes) {
    if (!check(error)) return;
    link_.add_received(bytes);
    try {
      for (std::optional<Payload> payload; socket_.is_open() && (payload = link_.receive());)
        handlers_.on_payload(*payload);
    } catch (const std::exception& misuse) {
      handlers_.on_error(misuse);
    }
    if (!socket_.is_open()) return;
    handlers_.on_bytes();
    // Credit may have come, or be owed.
    write();
    read();
  };
  const asio::mutable_buffer room(link_.room().data(), link_.room().size());
  tls_ ? tls_->async_read_some(room, std::move(done)) : socket_.async_read_some(room, std::move(done));
}

void Channel::write() {
  if (!may_write_ || !socket_.is_open()) return;
  const std::vector<asio::const_buffer> unsent = unsent_of(link_);
  if (unsent.empty()) {
    std::error_code ignored;
    if (finishes_ && link_.has_sent_all()) std::ignore = socket_.shutdown(Tcp::socket::shutdown_send, ignored);
    return;
  }
  may_write_ = false;
  // After an error it only stops. The peer's last words, such as the run's result, may still be waiting to be read,
  // and the reader then meets the error too.
  auto done = [this, self = shared_from_this()](const std::error_code& error, std::size_t bytes) {
    link_.add_sent(bytes);
    may_write_ = !error;
    write();
  };
  tls_ ? tls_->async_write_some(unsent, std::move(done)) : socket_.async_write_some(unsent, std::move(done));
}

// NOLINTEND(misc-no-recursion)

bool Channel::check(const std::error_code& error) {
  if (!error || !socket_.is_open()) return socket_.is_open();
  if (error == asio::error::eof) {
    handlers_.on_error(Error("the connection closed"));
  } else if (error.category() != asio::error::get_ssl_category()) {
    handlers_.on_error(Error(error.message()));
  } else if (link_.bytes_received() > 0) {
    handlers_.on_error(Error("TLS: " + error.message()));
  } else {
    handlers_.on_error(InputError(
        fmt::format("TLS failed ({}); every node needs the same folder from `troupe certs`", error.message())));
  }
  return false;
}

}  // namespace troupe
