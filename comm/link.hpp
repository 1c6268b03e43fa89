#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>

#include "comm/channel.hpp"
#include "core/payload.hpp"

namespace troupe {

/// Carries payloads over a channel, as frames. Tensors go in chunks, straight from and into their buffers, and only
/// as far as the receiver has given credit. So a payload without tensors never waits long behind one with them, and
/// may overtake it.
class Link {
 public:
  /// What the other end may send. Anything larger is refused before memory is set aside for it.
  struct Limits {
    std::size_t bytes = 0;
    std::size_t floats = 0;
  };

  static constexpr std::size_t chunk_bytes = 512U << 10U;
  static constexpr std::size_t credit_bytes = 8 * chunk_bytes;

  Link(std::unique_ptr<Channel> channel, Limits limits) : channel_(std::move(channel)), limits_(limits) {}

  /// For when the other end has greeted. Until then, it may send nothing but payloads.
  void set_limits(Limits limits, FloatPool pool);
  void send(Payload payload);
  void send_heartbeat();

  /// Writes what the channel takes. Throws Error if the link is broken.
  void flush();
  /// Reads until a payload is whole or the channel is dry. Throws Error if the link is broken or misused.
  std::optional<Payload> receive();

  /// Whether `flush` stopped because the channel was full.
  [[nodiscard]] bool is_blocked() const { return !writing_.empty() && !channel_->waits_to_read(); }
  [[nodiscard]] bool has_sent_all() const { return writing_.empty() && urgent_.empty() && bulk_.empty(); }
  [[nodiscard]] std::uint64_t bytes_received() const { return bytes_received_; }
  [[nodiscard]] std::uint64_t bytes_sent() const { return bytes_sent_; }
  [[nodiscard]] Channel& channel() const { return *channel_; }

 private:
  enum class Kind : std::uint32_t {
    payload = 0x54525031,
    payload_with_tensors,
    chunk,
    credit,
    heartbeat
  };  // NOLINT(performance-enum-size)

  struct Header {
    Kind kind;
    /// Of what follows; for a credit, the bytes granted.
    std::uint32_t size;
  };

  struct Frame {
    Header header;
    std::string bytes{};
    Floats floats{};
  };

  bool fill(std::span<std::byte> target);
  std::optional<Payload> finish_frame();
  void begin_frame();
  void begin_tensors();
  void choose_frames();

  std::unique_ptr<Channel> channel_;
  Limits limits_;
  bool has_greeted_ = false;
  FloatPool pool_;

  std::deque<Frame> urgent_;
  std::deque<Frame> bulk_;
  std::deque<Frame> writing_;
  std::size_t written_ = 0;
  std::size_t credit_ = credit_bytes;
  std::uint64_t bytes_sent_ = 0;

  Header header_{Kind::heartbeat, 0};
  bool has_header_ = false;
  std::size_t filled_ = 0;
  std::string body_;
  /// The payload whose tensors are arriving, and the parts of them that are still empty.
  Payload arriving_;
  std::deque<std::span<std::byte>> unfilled_;
  std::size_t owed_credit_ = 0;
  std::uint64_t bytes_received_ = 0;
};

}  // namespace troupe
