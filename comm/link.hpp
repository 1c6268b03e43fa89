#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>

#include "core/payload.hpp"

namespace troupe {

/// Turns payloads into a stream of frames, and back; a Channel moves the bytes. Tensors go in chunks, straight from and
/// into their buffers, and only as far as the receiver has given credit. So a payload without tensors never waits long
/// behind one with them, and may overtake it.
class Link {
 public:
  /// What the other end may send. Anything larger is refused before memory is set aside for it.
  struct Limits {
    std::size_t bytes = 0;
    std::size_t floats = 0;
  };

  static constexpr std::size_t chunk_bytes = 512U << 10U;
  static constexpr std::size_t credit_bytes = 8 * chunk_bytes;

  /// For tensors that the other end has announced. Throws Error if they are too large.
  static std::vector<Floats> room_for(const std::vector<std::uint64_t>& sizes, Limits limits, const FloatPool& pool);

  explicit Link(Limits limits) : limits_(limits) {}
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() = default;

  /// For when the other end has greeted. Until then, it may send nothing but payloads.
  void set_limits(Limits limits, FloatPool pool);
  void send(Payload payload);
  void send_heartbeat();

  /// The bytes to write next. They stay in place until `add_sent` has counted them.
  std::vector<std::span<const std::byte>> unsent();
  void add_sent(std::size_t bytes);

  /// Where to read to, once `receive` has returned nothing.
  std::span<std::byte> room();
  void add_received(std::size_t bytes);
  /// The next payload that is whole. Throws Error if the other end misuses the link.
  std::optional<Payload> receive();

  [[nodiscard]] bool has_sent_all() const { return writing_.empty() && urgent_.empty() && bulk_.empty(); }
  [[nodiscard]] std::uint64_t bytes_received() const { return bytes_received_; }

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

  /// The header, body or chunk that is arriving.
  std::span<std::byte> target();
  bool fill_target();
  std::optional<Payload> finish_frame();
  void begin_frame();
  void begin_tensors();
  void choose_frames();

  Limits limits_;
  bool has_greeted_ = false;
  FloatPool pool_;

  std::deque<Frame> urgent_;
  std::deque<Frame> bulk_;
  std::deque<Frame> writing_;
  std::size_t written_ = 0;
  std::size_t credit_ = credit_bytes;

  /// Small frames are read through it, several in one call.
  std::array<std::byte, 4096> buffer_{};
  std::span<const std::byte> buffered_;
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
