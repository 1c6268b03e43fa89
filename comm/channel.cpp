#include "comm/channel.hpp"

#include <sys/socket.h>

#include <cerrno>

#include "core/text.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

std::size_t moved(ssize_t result) {
  if (result >= 0) return static_cast<std::size_t>(result);
  if (errno == EAGAIN || errno == EINTR) return 0;
  throw Error(system_message(errno));
}

}  // namespace

std::size_t Channel::read(std::span<std::byte> bytes) {
  const ssize_t result = recv(socket_.get(), bytes.data(), bytes.size(), 0);
  if (result == 0) throw Error("the connection closed");
  return moved(result);
}

std::size_t Channel::write(std::span<const iovec> parts) {
  msghdr message{};
  message.msg_iov = const_cast<iovec*>(parts.data());
  message.msg_iovlen = parts.size();
  return moved(sendmsg(socket_.get(), &message, MSG_NOSIGNAL));
}

void Channel::finish_writing() const { shutdown(socket_.get(), SHUT_WR); }

}  // namespace troupe
