#include "comm/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>

#include "core/check.hpp"
#include "core/text.hpp"

namespace troupe {
namespace {

std::string openssl_cause() {
  const unsigned long code = ERR_peek_error();
  const char* reason = ERR_reason_error_string(code);
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) return system_message(ERR_GET_REASON(code));
  return reason == nullptr ? "no reason given" : reason;
}

// OpenSSL writes to the socket itself. That raises no SIGPIPE in the host, as the network's thread blocks signals.
class TlsChannel final : public Channel {
 public:
  TlsChannel(Descriptor connected, SSL_CTX* context, Tls::Side side)
      : Channel(std::move(connected)), session_(SSL_new(context), SSL_free) {
    if (!session_ || SSL_set_fd(session_.get(), socket().get()) != 1) throw Error("TLS: " + openssl_cause());
    (side == Tls::Side::calling ? SSL_set_connect_state : SSL_set_accept_state)(session_.get());
  }

  std::size_t read(std::span<std::byte> bytes) override {
    std::size_t got = 0;
    // An error left by another connection would be taken for this one's.
    ERR_clear_error();
    check(SSL_read_ex(session_.get(), bytes.data(), bytes.size(), &got));
    is_established_ |= got > 0;
    return got;
  }

  // One record at a time. A write that is tried again begins with the same bytes, as OpenSSL requires.
  std::size_t write(std::span<const iovec> parts) override {
    std::size_t size = 0;
    for (const iovec& part : parts) {
      const std::size_t taken = std::min(part.iov_len, record_.size() - size);
      std::memcpy(record_.data() + size, part.iov_base, taken);
      size += taken;
    }
    std::size_t written = 0;
    ERR_clear_error();
    check(SSL_write_ex(session_.get(), record_.data(), size, &written));
    return written;
  }

  [[nodiscard]] bool waits_to_read() const override {
    return SSL_is_init_finished(session_.get()) == 0 && SSL_want_read(session_.get());
  }

 private:
  void check(int result) const {
    const int error = SSL_get_error(session_.get(), result);
    if (error == SSL_ERROR_NONE || error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE) return;
    if (error == SSL_ERROR_ZERO_RETURN) throw Error("the connection closed");
    if (error == SSL_ERROR_SYSCALL) throw Error(system_message(errno));
    if (is_established_) throw Error("TLS: " + openssl_cause());
    reject("TLS failed ({}); every node needs the same folder from `troupe certs`", openssl_cause());
  }

  std::unique_ptr<SSL, void (*)(SSL*)> session_;
  std::array<std::byte, 16384> record_{};
  bool is_established_ = false;
};

}  // namespace

Tls::Tls(const std::filesystem::path& folder) : context_(SSL_CTX_new(TLS_method()), SSL_CTX_free) {
  SSL_CTX* context = context_.get();
  if (context == nullptr) throw Error("TLS: " + openssl_cause());
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
  // Frames carry their lengths, so a connection that is cut short cannot pass for a whole message.
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_num_tickets(context, 0);
  // OpenSSL would ask for the password of an encrypted key on the host's terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return 0; });
  const auto load = [&](const char* name, auto function, auto... more) {
    const std::filesystem::path file = folder / name;
    if (function(context, file.c_str(), more...) != 1) reject("cannot use {}: {}", file.string(), openssl_cause());
  };
  load("ca.pem", SSL_CTX_load_verify_file);
  load("node.pem", SSL_CTX_use_certificate_chain_file);
  load("node.key", SSL_CTX_use_PrivateKey_file, SSL_FILETYPE_PEM);
}

std::unique_ptr<Channel> Tls::secure(Descriptor socket, Side side) const {
  return std::make_unique<TlsChannel>(std::move(socket), context_.get(), side);
}

}  // namespace troupe
