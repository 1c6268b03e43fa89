#include "comm/socket.hpp"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <memory>

#include "core/check.hpp"
#include "core/text.hpp"

namespace troupe {
namespace {

void turn_on(const Descriptor& socket, int level, int option) {
  const int on = 1;
  setsockopt(socket.get(), level, option, &on, sizeof on);
}

Descriptor open_socket(const Endpoint& endpoint) {
  Descriptor socket(::socket(endpoint.address()->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) throw Error("cannot open a socket: " + system_message(errno));
  turn_on(socket, IPPROTO_TCP, TCP_NODELAY);
  return socket;
}

}  // namespace

Endpoint::Endpoint(const sockaddr* address, socklen_t size) : size_(size) { std::memcpy(&storage_, address, size); }

Endpoint Endpoint::local_end_of(const Descriptor& socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (getsockname(socket.get(), address, &size) != 0) throw Error("a socket has no address: " + system_message(errno));
  return {address, size};
}

Endpoint Endpoint::remote_end_of(const Descriptor& socket) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (getpeername(socket.get(), address, &size) != 0) throw Error(system_message(errno));
  return {address, size};
}

std::string Endpoint::text() const { return fmt::format("{}:{}", host(), port()); }

std::string Endpoint::host() const {
  std::array<char, NI_MAXHOST> name{};
  getnameinfo(address(), size_, name.data(), name.size(), nullptr, 0, NI_NUMERICHOST);
  return storage_.ss_family == AF_INET6 ? fmt::format("[{}]", name.data()) : name.data();
}

// Both families keep the port in the same place.
static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));

std::uint16_t Endpoint::port() const { return ntohs(reinterpret_cast<const sockaddr_in*>(&storage_)->sin_port); }

bool Endpoint::is_loopback() const {
  const std::string name = text();
  return name.starts_with("127.") || name.starts_with("[::1]") || name.starts_with("[::ffff:127.");
}

bool Endpoint::is_wildcard() const { return text().starts_with("0.0.0.0:") || text().starts_with("[::]"); }

Endpoint Endpoint::with_port(std::uint16_t port) const {
  sockaddr_in6 changed{};
  std::memcpy(&changed, &storage_, sizeof changed);
  changed.sin6_port = htons(port);
  return {reinterpret_cast<const sockaddr*>(&changed), size_};
}

std::vector<Endpoint> resolve(const std::string& host_and_port) {
  const std::size_t colon = host_and_port.rfind(':');
  const char* end = host_and_port.data() + host_and_port.size();
  std::uint16_t port = 0;
  const auto parsed = std::from_chars(host_and_port.data() + (colon + 1), end, port);
  require(colon != std::string::npos && colon > 0 && parsed.ec == std::errc() && parsed.ptr == end,
          "\"{}\" is not an address of the form HOST:PORT", host_and_port);
  std::string host = host_and_port.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int status = getaddrinfo(host.c_str(), nullptr, &hints, &found);
  if (status != 0) throw UnknownHost(fmt::format("cannot find the host \"{}\": {}", host, gai_strerror(status)));
  const std::shared_ptr<addrinfo> owner(found, freeaddrinfo);
  std::vector<Endpoint> endpoints;
  for (; found != nullptr; found = found->ai_next) {
    endpoints.push_back(Endpoint(found->ai_addr, found->ai_addrlen).with_port(port));
  }
  return endpoints;
}

Descriptor listen_at(const Endpoint& endpoint) {
  Descriptor socket = open_socket(endpoint);
  turn_on(socket, SOL_SOCKET, SO_REUSEADDR);
  const int off = 0;
  setsockopt(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  if (bind(socket.get(), endpoint.address(), endpoint.size()) != 0 || listen(socket.get(), SOMAXCONN) != 0) {
    const int cause = errno;
    const std::string message = fmt::format("cannot listen at {}: {}", endpoint.text(), system_message(cause));
    if (cause == EADDRINUSE) throw PortTaken(message);
    throw InputError(message);
  }
  return socket;
}

Descriptor listen_everywhere(std::uint16_t port) {
  const bool has_ipv6 = static_cast<bool>(Descriptor(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)));
  return listen_at(resolve(has_ipv6 ? "[::]:0" : "0.0.0.0:0").front().with_port(port));
}

Descriptor adopt_listener(int number) {
  // A copy, so that a later runtime in this process finds the launcher's socket still open.
  Descriptor socket(fcntl(number, F_DUPFD_CLOEXEC, 0));
  if (!socket || fcntl(socket.get(), F_SETFL, O_NONBLOCK) != 0) {
    throw Error("cannot use the launcher's socket: " + system_message(errno));
  }
  return socket;
}

Descriptor adopt_launcher_socket(int number) {
  int type = 0;
  socklen_t size = sizeof type;
  const bool is_there = getsockopt(number, SOL_SOCKET, SO_TYPE, &type, &size) == 0 && type == SOCK_SEQPACKET;
  return Descriptor(is_there ? fcntl(number, F_DUPFD_CLOEXEC, 0) : -1);
}

std::string peek_at_news(const Descriptor& launcher) {
  std::array<char, 1024> text{};
  recv(launcher.get(), text.data(), text.size() - 1, MSG_PEEK | MSG_DONTWAIT);
  return text.data();
}

std::optional<std::pair<Descriptor, Endpoint>> accept_from(const Descriptor& listener) {
  sockaddr_storage storage{};
  auto* caller = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  Descriptor socket(accept4(listener.get(), caller, &size, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket && (errno == EAGAIN || errno == ECONNABORTED)) return std::nullopt;
  if (!socket) throw Error("cannot accept a connection: " + system_message(errno));
  turn_on(socket, IPPROTO_TCP, TCP_NODELAY);
  return std::pair(std::move(socket), Endpoint(caller, size));
}

Descriptor begin_connecting(const Endpoint& endpoint) {
  Descriptor socket = open_socket(endpoint);
  if (connect(socket.get(), endpoint.address(), endpoint.size()) != 0 && errno != EINPROGRESS) {
    throw Error(system_message(errno));
  }
  return socket;
}

}  // namespace troupe
