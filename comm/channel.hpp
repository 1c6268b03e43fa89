#pragma once

#include <sys/uio.h>

#include <cstddef>
#include <memory>
#include <span>

#include "core/descriptor.hpp"

namespace troupe {

/// A stream of bytes that never blocks: a call moves what it can, perhaps nothing. Once the other end has gone,
/// calls throw Error.
class Channel {
 public:
  explicit Channel(Descriptor socket) : socket_(std::move(socket)) {}
  virtual ~Channel() = default;

  virtual std::size_t read(std::span<std::byte> bytes);
  virtual std::size_t write(std::span<const iovec> parts);
  /// Whether a write that moved nothing is waiting for the other end to speak, and not for room.
  [[nodiscard]] virtual bool waits_to_read() const { return false; }
  /// Tells the other end that nothing more will come.
  void finish_writing() const;

  [[nodiscard]] const Descriptor& socket() const { return socket_; }

 private:
  Descriptor socket_;
};

}  // namespace troupe
