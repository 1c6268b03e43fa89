#pragma once

#include <sys/types.h>

#include <optional>

#include "comm/socket.hpp"

namespace troupe {

/// The user who holds the other end of a TCP connection, as the kernel knows it. Nothing if no process of this machine
/// does: the end is elsewhere, or has been closed, or has not yet been accepted.
std::optional<uid_t> owner_of_other_end(const Endpoint& own, const Endpoint& other);

/// The same for the socket at `local` that is connected to `remote`, from the tables in /proc/net. That is far slower,
/// but is all that sandboxes such as gVisor have.
std::optional<uid_t> listed_owner(const Endpoint& local, const Endpoint& remote);

}  // namespace troupe
