#pragma once

#include <sys/socket.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/descriptor.hpp"
#include "troupe/error.hpp"

namespace troupe {

/// An IPv4 or IPv6 address with a port.
class Endpoint {
 public:
  Endpoint(const sockaddr* address, socklen_t size);
  static Endpoint local_end_of(const Descriptor& socket);
  static Endpoint remote_end_of(const Descriptor& socket);

  /// "127.0.0.1:80" or "[::1]:80"
  [[nodiscard]] std::string text() const;
  /// The same without the port.
  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::uint16_t port() const;
  [[nodiscard]] bool is_loopback() const;
  /// 0.0.0.0 or ::, which nobody can dial.
  [[nodiscard]] bool is_wildcard() const;
  [[nodiscard]] Endpoint with_port(std::uint16_t port) const;
  [[nodiscard]] const sockaddr* address() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const { return size_; }

 private:
  sockaddr_storage storage_{};
  socklen_t size_;
};

class UnknownHost : public InputError {
 public:
  using InputError::InputError;
};

class PortTaken : public InputError {
 public:
  using InputError::InputError;
};

/// The addresses of "HOST:PORT". Throws InputError. Only a host name makes it wait.
std::vector<Endpoint> resolve(const std::string& host_and_port);

// These sockets do not block, and are not inherited by child processes. Failures throw Error.

Descriptor listen_at(const Endpoint& endpoint);
/// On every interface, for IPv4 and, if the machine has it, IPv6.
Descriptor listen_everywhere(std::uint16_t port);
/// Takes over a listening socket that a launcher opened.
Descriptor adopt_listener(int number);
/// A copy of the socket on which a launcher sends its news. Empty if a program between the two has closed that.
Descriptor adopt_launcher_socket(int number);
/// The first message on such a socket, once it is readable. It stays there, for the other processes that share it.
std::string peek_at_news(const Descriptor& launcher);
/// A connection, and who is calling. Nothing if nobody is waiting.
std::optional<std::pair<Descriptor, Endpoint>> accept_from(const Descriptor& listener);
/// The connection is made once the socket is writable.
Descriptor begin_connecting(const Endpoint& endpoint);

}  // namespace troupe
