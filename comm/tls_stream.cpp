#include "comm/tls_stream.hpp"

#include <asio/post.hpp>

#include "troupe/error.hpp"

namespace troupe {

// OpenSSL's writes raise no SIGPIPE in the host, as the network's thread blocks signals.
TlsStream::TlsStream(asio::ip::tcp::socket& socket, const Tls& tls)
    : socket_(socket), session_(SSL_new(tls.context()), SSL_free) {
  if (!session_ || SSL_set_fd(session_.get(), socket.native_handle()) != 1) throw Error("TLS: cannot begin a session");
  SSL_set_mode(session_.get(), SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  SSL_set_options(session_.get(), SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_set_read_ahead(session_.get(), 1);
}

void TlsStream::async_handshake(Side side, Handler done) {
  (side == Side::calling ? SSL_set_connect_state : SSL_set_accept_state)(session_.get());
  const auto attempt = [this] {
    Outcome outcome;
    note(SSL_do_handshake(session_.get()), outcome);
    return outcome;
  };
  run(attempt, std::move(done));
}

void TlsStream::async_read_some(asio::mutable_buffer room, Handler done) {
  const auto attempt = [this, room] { return read(room); };
  if (read_error_ || SSL_has_pending(session_.get()) == 1) return run(attempt, std::move(done));
  run_when(asio::socket_base::wait_read, attempt, std::move(done));
}

void TlsStream::async_write_some(std::vector<asio::const_buffer> parts, Handler done) {
  run([this, parts = std::move(parts)] { return write(parts); }, std::move(done));
}

TlsStream::Outcome TlsStream::try_once(const Attempt& attempt) const {
  ERR_clear_error();
  // The number of a closed socket may already be another's.
  if (!socket_.is_open()) return {.error = asio::error::operation_aborted};
  const Outcome outcome = attempt();
  return outcome.bytes > 0 ? Outcome{outcome.bytes} : outcome;
}

void TlsStream::run(Attempt attempt, Handler done) {
  const Outcome outcome = try_once(attempt);
  if (outcome.waits_for) return run_when(*outcome.waits_for, std::move(attempt), std::move(done));
  asio::post(socket_.get_executor(), [outcome, done = std::move(done)] { done(outcome.error, outcome.bytes); });
}

// NOLINTBEGIN(misc-no-recursion): the handler runs after this call has returned
void TlsStream::run_when(asio::socket_base::wait_type ready, Attempt attempt, Handler done) {
  socket_.async_wait(ready, [this, attempt = std::move(attempt), done = std::move(done)](const std::error_code& error) {
    const Outcome outcome = error ? Outcome{.error = error} : try_once(attempt);
    outcome.waits_for ? run_when(*outcome.waits_for, attempt, done) : done(outcome.error, outcome.bytes);
  });
}
// NOLINTEND(misc-no-recursion)

bool TlsStream::note(int result, Outcome& outcome) const {
  const int system_error = errno;
  switch (SSL_get_error(session_.get(), result)) {
    case SSL_ERROR_NONE: return true;
    case SSL_ERROR_WANT_READ: outcome.waits_for = asio::socket_base::wait_read; break;
    case SSL_ERROR_WANT_WRITE: outcome.waits_for = asio::socket_base::wait_write; break;
    case SSL_ERROR_SSL: outcome.error = {static_cast<int>(ERR_get_error()), asio::error::get_ssl_category()}; break;
    case SSL_ERROR_SYSCALL:
      outcome.error = {system_error == 0 ? ECONNRESET : system_error, asio::error::get_system_category()};
      break;
    default: outcome.error = asio::error::eof;
  }
  return false;
}

TlsStream::Outcome TlsStream::read(asio::mutable_buffer room) {
  Outcome outcome{.error = read_error_};
  // After a short record, more is unlikely to be waiting.
  for (std::size_t got = record_bytes; !read_error_ && got == record_bytes && room.size() > 0; room += got) {
    if (!note(SSL_read_ex(session_.get(), room.data(), room.size(), &got), outcome)) break;
    outcome.bytes += got;
  }
  read_error_ = outcome.error;
  return outcome;
}

TlsStream::Outcome TlsStream::write(std::vector<asio::const_buffer> parts) {
  Outcome outcome;
  for (std::span rest(parts); !rest.empty();) {
    asio::const_buffer record = asio::buffer(rest[0], record_bytes);
    if (record.size() < record_bytes) {
      const std::vector some(rest.begin(), rest.end());
      record = {record_.data(), asio::buffer_copy(asio::buffer(record_), some)};
    }
    std::size_t written = 0;
    if (!note(SSL_write_ex(session_.get(), record.data(), record.size(), &written), outcome)) break;
    outcome.bytes += written;
    for (; !rest.empty() && written >= rest[0].size(); rest = rest.subspan(1)) written -= rest[0].size();
    if (!rest.empty()) rest[0] += written;
  }
  return outcome;
}

}  // namespace troupe
