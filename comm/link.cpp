#include "comm/link.hpp"

#include <algorithm>
#include <limits>

#include "core/archive.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_frames_in_a_write = 16;

std::uint32_t frame_size(std::size_t size) {
  if (size > std::numeric_limits<std::uint32_t>::max()) throw Error("a message is larger than 4 GiB");
  return static_cast<std::uint32_t>(size);
}

}  // namespace

void Link::set_limits(Limits limits, FloatPool pool) {
  has_greeted_ = true;
  limits_ = limits;
  pool_ = std::move(pool);
}

void Link::send(Payload payload) {
  if (payload.tensors.empty()) {
    urgent_.push_back({{Kind::payload, frame_size(payload.bytes.size())}, std::move(payload.bytes)});
    return;
  }
  std::vector<std::uint64_t> sizes;
  std::ranges::transform(payload.tensors, std::back_inserter(sizes), &Floats::size);
  std::string head = pack(sizes, payload.bytes).bytes;
  bulk_.push_back({{Kind::payload_with_tensors, frame_size(head.size())}, std::move(head)});
  constexpr std::size_t chunk_floats = chunk_bytes / sizeof(float);
  for (const Floats& tensor : payload.tensors) {
    for (std::size_t begin = 0; begin < tensor.size(); begin += chunk_floats) {
      const Floats chunk = tensor.slice(begin, std::min(begin + chunk_floats, tensor.size()));
      bulk_.push_back({{Kind::chunk, frame_size(chunk.span().size_bytes())}, {}, chunk});
    }
  }
}

void Link::send_heartbeat() {
  if (writing_.empty() && urgent_.empty()) urgent_.push_back({{Kind::heartbeat, 0}});
}

void Link::choose_frames() {
  for (; !urgent_.empty() && writing_.size() < most_frames_in_a_write; urgent_.pop_front()) {
    writing_.push_back(std::move(urgent_.front()));
  }
  for (; !bulk_.empty() && writing_.size() < most_frames_in_a_write; bulk_.pop_front()) {
    const std::size_t cost = bulk_.front().floats.span().size_bytes();
    if (cost > credit_) break;
    credit_ -= cost;
    writing_.push_back(std::move(bulk_.front()));
  }
}

void Link::flush() {
  for (choose_frames(); !writing_.empty(); choose_frames()) {
    std::vector<iovec> parts;
    std::size_t skip = written_;
    const auto add = [&](void* data, std::size_t size) {
      const std::size_t skipped = std::min(skip, size);
      skip -= skipped;
      if (size > skipped) parts.push_back({static_cast<char*>(data) + skipped, size - skipped});
    };
    for (Frame& frame : writing_) {
      add(&frame.header, sizeof frame.header);
      add(frame.bytes.data(), frame.bytes.size());
      add(frame.floats.data(), frame.floats.span().size_bytes());
    }
    const std::size_t taken = channel_->write(parts);
    if (taken == 0) return;
    bytes_sent_ += taken;
    for (written_ += taken; !writing_.empty(); writing_.pop_front()) {
      const std::size_t size =
          sizeof(Header) + writing_.front().bytes.size() + writing_.front().floats.span().size_bytes();
      if (written_ < size) break;
      written_ -= size;
    }
  }
}

bool Link::fill(std::span<std::byte> target) {
  while (filled_ < target.size()) {
    const std::size_t got = channel_->read(target.subspan(filled_));
    if (got == 0) return false;
    filled_ += got;
    bytes_received_ += got;
  }
  filled_ = 0;
  return true;
}

std::optional<Payload> Link::receive() {
  while (true) {
    if (!has_header_) {
      if (!fill(std::as_writable_bytes(std::span(&header_, 1)))) return std::nullopt;
      begin_frame();
      has_header_ = true;
    }
    const bool is_chunk = header_.kind == Kind::chunk;
    if (!fill(is_chunk ? unfilled_.front().first(header_.size) : std::as_writable_bytes(std::span(body_)))) {
      return std::nullopt;
    }
    has_header_ = false;
    if (auto payload = finish_frame()) return payload;
  }
}

void Link::begin_frame() {
  body_.clear();
  switch (header_.kind) {
    case Kind::payload:
    case Kind::payload_with_tensors:
      if (header_.size > limits_.bytes) throw Error("it sent a message that is too large");
      body_.resize(header_.size);
      return;
    case Kind::chunk:
      if (unfilled_.empty() || header_.size > unfilled_.front().size())
        throw Error("it sent a chunk that fits no tensor");
      return;
    case Kind::credit:
    case Kind::heartbeat:
      // Before its greeting, a stranger could keep this thread busy with these.
      if (has_greeted_) return;
  }
  throw Error("it does not speak Troupe's protocol");
}

void Link::begin_tensors() {
  if (!unfilled_.empty()) throw Error("it began a message before finishing the last");
  std::vector<std::uint64_t> sizes;
  unpack({.bytes = std::move(body_)}, sizes, arriving_.bytes);
  std::size_t allowed = limits_.floats;
  for (const std::uint64_t size : sizes) {
    if (size == 0 || size > allowed) throw Error("it sent a tensor that is too large");
    allowed -= size;
  }
  for (const std::uint64_t size : sizes) {
    unfilled_.push_back(std::as_writable_bytes(arriving_.tensors.emplace_back(pool_.take(size)).span()));
  }
}

std::optional<Payload> Link::finish_frame() {
  if (header_.kind == Kind::payload) return Payload{.bytes = std::move(body_)};
  if (header_.kind == Kind::payload_with_tensors) begin_tensors();
  if (header_.kind == Kind::credit) credit_ = std::min(credit_ + header_.size, credit_bytes);
  if (header_.kind != Kind::chunk) return std::nullopt;

  owed_credit_ += header_.size;
  if (owed_credit_ >= credit_bytes / 4) urgent_.push_back({{Kind::credit, frame_size(std::exchange(owed_credit_, 0))}});
  unfilled_.front() = unfilled_.front().subspan(header_.size);
  if (unfilled_.front().empty()) unfilled_.pop_front();
  if (!unfilled_.empty()) return std::nullopt;
  return std::exchange(arriving_, {});
}

}  // namespace troupe
