#include "comm/tls.hpp"

#include <openssl/err.h>
#include <openssl/ssl.h>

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

}  // namespace

Tls::Tls(const std::filesystem::path& folder) : context_(SSL_CTX_new(TLS_method()), SSL_CTX_free) {
  SSL_CTX* context = context_.get();
  if (context == nullptr) throw Error("TLS: " + openssl_cause());
  SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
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

}  // namespace troupe
