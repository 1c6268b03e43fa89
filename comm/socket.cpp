#include "comm/socket.hpp"

#include <fcntl.h>

#include <asio/ip/v6_only.hpp>
#include <cerrno>

#include "comm/channel.hpp"
#include "core/characters.hpp"
#include "core/check.hpp"
#include "core/text.hpp"

namespace troupe {

Endpoint Endpoint::local_end_of(const Descriptor& socket) {
  Tcp::endpoint endpoint;
  auto size = static_cast<socklen_t>(endpoint.capacity());
  if (getsockname(socket.get(), endpoint.data(), &size) != 0)
    throw Error("a socket has no address: " + system_message(errno));
  return from_asio(endpoint);
}

std::vector<Endpoint> resolve(const std::string& host_and_port) {
  const std::size_t colon = host_and_port.rfind(':');
  const std::optional<std::uint16_t> given_port = parsed_as<std::uint16_t>(host_and_port.substr(colon + 1));
  require(colon != std::string::npos && colon > 0 && given_port, "\"{}\" is not an address of the form HOST:PORT",
          host_and_port);
  const std::uint16_t port = given_port.value_or(0);
  std::string host = host_and_port.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);

  asio::io_context io;
  std::error_code error;
  std::vector<Endpoint> endpoints;
  for (const auto& found : Tcp::resolver(io).resolve(host, "0", Tcp::resolver::numeric_service, error))
    endpoints.push_back(from_asio(found.endpoint()).with_port(port));
  if (error) throw UnknownHost(fmt::format("cannot find the host \"{}\": {}", host, error.message()));
  return endpoints;
}

Descriptor listen_at(const Endpoint& endpoint) {
  const Tcp::endpoint address = to_asio(endpoint);
  asio::io_context io;
  Tcp::acceptor acceptor(io, address.protocol(), open_socket(address.protocol()).release());
  try {
    acceptor.set_option(Tcp::acceptor::reuse_address(true));
    if (address.address().is_v6()) acceptor.set_option(asio::ip::v6_only(false));
    acceptor.bind(address);
    acceptor.listen();
  } catch (const std::system_error& error) {
    const std::string message = fmt::format("cannot listen at {}: {}", endpoint.text(), error.code().message());
    if (error.code() == asio::error::address_in_use) throw PortTaken(message);
    throw InputError(message);
  }
  return Descriptor(acceptor.release());
}

Descriptor listen_everywhere(std::uint16_t port) {
  const bool has_ipv6 = static_cast<bool>(Descriptor(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0)));
  return listen_at({has_ipv6 ? "::" : "0.0.0.0", port});
}

Descriptor adopt_listener(int number) {
  // A copy, so that a later runtime in this process finds the launcher's socket still open.
  Descriptor socket(fcntl(number, F_DUPFD_CLOEXEC, 0));
  if (!socket) {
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

}  // namespace troupe
