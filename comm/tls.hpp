#pragma once

#include <filesystem>
#include <memory>

struct ssl_ctx_st;

namespace troupe {

/// Mutual TLS 1.3. Both ends must show a certificate from the cluster's own authority; host names are not checked.
class Tls {
 public:
  /// Reads ca.pem, node.pem and node.key. Throws InputError.
  explicit Tls(const std::filesystem::path& folder);

  [[nodiscard]] ssl_ctx_st* context() const { return context_.get(); }

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace troupe
