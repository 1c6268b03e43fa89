#include "comm/socket_owner.hpp"

#include <fmt/format.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <asio/ip/address.hpp>
#include <bit>
#include <fstream>
#include <sstream>

namespace troupe {
namespace {

using Words = std::array<std::uint32_t, 4>;

/// As an IPv6 address, into which one of IPv4 is mapped: the two ends of a connection need not be of one family.
Words words_of(const Endpoint& endpoint) {
  const asio::ip::address address = asio::ip::make_address(endpoint.address());
  const asio::ip::address_v6 mapped =
      address.is_v4() ? make_address_v6(asio::ip::v4_mapped, address.to_v4()) : address.to_v6();
  return std::bit_cast<Words>(mapped.to_bytes());
}

bool is_ipv4(const Words& words) { return words[0] == 0 && words[1] == 0 && words[2] == htonl(0xffff); }

/// Asks through sock_diag(7).
std::optional<inet_diag_msg> describe(const Endpoint& local, const Endpoint& remote) {
  struct Request {
    nlmsghdr header;
    inet_diag_req_v2 query;
  } request{};
  request.header.nlmsg_len = sizeof request;
  request.header.nlmsg_type = SOCK_DIAG_BY_FAMILY;
  request.header.nlmsg_flags = NLM_F_REQUEST;
  const Words source = words_of(local);
  const Words destination = words_of(remote);
  const std::ptrdiff_t first_word = is_ipv4(source) ? 3 : 0;
  request.query.sdiag_family = is_ipv4(source) ? AF_INET : AF_INET6;
  request.query.sdiag_protocol = IPPROTO_TCP;
  inet_diag_sockid& id = request.query.id;
  id.idiag_sport = htons(local.port());
  id.idiag_dport = htons(remote.port());
  std::copy(source.begin() + first_word, source.end(), id.idiag_src);
  std::copy(destination.begin() + first_word, destination.end(), id.idiag_dst);
  std::ranges::fill(id.idiag_cookie, INET_DIAG_NOCOOKIE);

  struct Reply {
    nlmsghdr header;
    inet_diag_msg socket;
  } reply{};
  // The kernel has answered by the time that `send` returns.
  const Descriptor kernel(::socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_SOCK_DIAG));
  const bool is_answered = send(kernel.get(), &request, sizeof request, 0) > 0 &&
                           recv(kernel.get(), &reply, sizeof reply, 0) == sizeof reply &&
                           reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
  return is_answered ? std::optional(reply.socket) : std::nullopt;
}

}  // namespace

// A socket that no process holds has no inode, and may be shown as root's.
std::optional<uid_t> owner_of_other_end(const Endpoint& own, const Endpoint& other) {
  const std::optional<inet_diag_msg> found = describe(other, own);
  if (!found) return listed_owner(other, own);
  // If there is no such connection, the kernel describes any listener on that port.
  if (found->idiag_inode == 0 || found->idiag_state == TCP_LISTEN) return std::nullopt;
  return found->idiag_uid;
}

std::optional<uid_t> listed_owner(const Endpoint& local, const Endpoint& remote) {
  // The table of IPv4 has only the last of the four words.
  const auto is_named = [](const Endpoint& endpoint, const std::string& name) {
    const Words words = words_of(endpoint);
    return name == fmt::format("{:08X}:{:04X}", fmt::join(words, ""), endpoint.port()) ||
           (is_ipv4(words) && name == fmt::format("{:08X}:{:04X}", words[3], endpoint.port()));
  };
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      std::istringstream text(line);
      std::array<std::string, 10> columns;
      for (std::string& column : columns) text >> column;
      const std::string& user = columns[7];
      const std::string& inode = columns[9];
      if (text && is_named(local, columns[1]) && is_named(remote, columns[2]) && inode != "0")
        return static_cast<uid_t>(std::stoul(user));
    }
  }
  return std::nullopt;
}

}  // namespace troupe
