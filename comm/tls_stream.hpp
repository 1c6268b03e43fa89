#pragma once

// Asio 1.18 uses it without including it.
#include <utility>
//
#include <asio/ip/tcp.hpp>
#include <asio/ssl/error.hpp>
#include <functional>
#include <optional>
#include <span>

#include "comm/tls.hpp"

namespace troupe {

/// TLS on one of Asio's sockets. Asio's own stream copies each record and goes round its loop for it, which makes a
/// large exchange a quarter slower. Here OpenSSL reads and writes the socket itself, and Asio only waits for it.
class TlsStream {
 public:
  /// It must keep the stream and its socket alive.
  using Handler = std::function<void(const std::error_code& error, std::size_t bytes)>;
  enum class Side : std::uint8_t { calling, called };

  TlsStream(asio::ip::tcp::socket& socket, const Tls& tls);

  void async_handshake(Side side, Handler done);
  void async_read_some(asio::mutable_buffer room, Handler done);
  /// The next call must begin with the bytes that this one has left.
  void async_write_some(std::vector<asio::const_buffer> parts, Handler done);

 private:
  static constexpr std::size_t record_bytes = 16384;

  /// What came of some calls of OpenSSL.
  struct Outcome {
    std::size_t bytes = 0;
    std::error_code error{};
    std::optional<asio::socket_base::wait_type> waits_for{};
  };

  using Attempt = std::function<Outcome()>;

  [[nodiscard]] Outcome try_once(const Attempt& attempt) const;
  /// Repeats the attempt until it moves bytes, succeeds or fails.
  void run(Attempt attempt, Handler done);
  void run_when(asio::socket_base::wait_type ready, Attempt attempt, Handler done);
  /// Adds what a call of OpenSSL returned to the outcome, and says whether that call succeeded.
  bool note(int result, Outcome& outcome) const;
  Outcome read(asio::mutable_buffer room);
  Outcome write(std::vector<asio::const_buffer> parts);

  asio::ip::tcp::socket& socket_;
  std::unique_ptr<SSL, void (*)(SSL*)> session_;
  /// It is told after the bytes that came before it.
  std::error_code read_error_;
  /// Small parts share a record.
  std::array<std::byte, record_bytes> record_{};
};

}  // namespace troupe
