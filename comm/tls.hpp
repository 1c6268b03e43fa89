#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "comm/channel.hpp"

struct ssl_ctx_st;

namespace troupe {

/// Mutual TLS 1.3. Both ends must show a certificate from the cluster's own authority; host names are not checked.
class Tls {
 public:
  enum class Side : std::uint8_t { calling, answering };

  /// Reads ca.pem, node.pem and node.key. Throws InputError.
  explicit Tls(const std::filesystem::path& folder);

  /// Shakes hands as the channel is first used. If the other end is not of this cluster, it throws InputError.
  [[nodiscard]] std::unique_ptr<Channel> secure(Descriptor socket, Side side) const;

 private:
  std::shared_ptr<ssl_ctx_st> context_;
};

}  // namespace troupe
