#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "core/descriptor.hpp"
#include "troupe/error.hpp"

namespace troupe {

/// An IPv4 or IPv6 address with a port.
class Endpoint {
 public:
  /// The address is numeric.
  Endpoint(std::string address, std::uint16_t port) : address_(std::move(address)), port_(port) {}
  static Endpoint local_end_of(const Descriptor& socket);

  /// "127.0.0.1:80" or "[::1]:80"
  [[nodiscard]] std::string text() const { return host() + ":" + std::to_string(port_); }
  /// The same without the port.
  [[nodiscard]] std::string host() const {
    return address_.find(':') == std::string::npos ? address_ : "[" + address_ + "]";
  }
  [[nodiscard]] const std::string& address() const { return address_; }
  [[nodiscard]] std::uint16_t port() const { return port_; }
  [[nodiscard]] bool is_loopback() const {
    return address_.starts_with("127.") || address_ == "::1" || address_.starts_with("::ffff:127.");
  }
  /// 0.0.0.0 or ::, which nobody can dial.
  [[nodiscard]] bool is_wildcard() const { return address_ == "0.0.0.0" || address_ == "::"; }
  [[nodiscard]] Endpoint with_port(std::uint16_t port) const { return {address_, port}; }
  /// A loopback address that was heard from another machine means that machine.
  [[nodiscard]] Endpoint heard_from(const Endpoint& source) const {
    return is_loopback() && !source.is_loopback() ? source.with_port(port_) : *this;
  }

 private:
  std::string address_;
  std::uint16_t port_;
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

// These sockets are not inherited by child processes. Failures throw Error.

Descriptor listen_at(const Endpoint& endpoint);
/// On every interface, for IPv4 and, if the machine has it, IPv6.
Descriptor listen_everywhere(std::uint16_t port);
/// Takes over a listening socket that a launcher opened.
Descriptor adopt_listener(int number);
/// A copy of the socket on which a launcher sends its news. Empty if a program between the two has closed that.
Descriptor adopt_launcher_socket(int number);

}  // namespace troupe
