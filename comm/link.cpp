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

std::vector<std::span<const std::byte>> Link::unsent() {
  choose_frames();
  std::vector<std::span<const std::byte>> parts;
  std::size_t skip = written_;
  const auto add = [&](std::span<const std::byte> bytes) {
    const std::size_t skipped = std::min(skip, bytes.size());
    skip -= skipped;
    if (bytes.size() > skipped) parts.push_back(bytes.subspan(skipped));
  };
  for (const Frame& frame : writing_) {
    add(std::as_bytes(std::span(&frame.header, 1)));
    add(std::as_bytes(std::span(frame.bytes)));
    add(std::as_bytes(frame.floats.span()));
  }
  return parts;
}

void Link::add_sent(std::size_t bytes) {
  for (written_ += bytes; !writing_.empty(); writing_.pop_front()) {
    const std::size_t size =
        sizeof(Header) + writing_.front().bytes.size() + writing_.front().floats.span().size_bytes();
    if (written_ < size) break;
    written_ -= size;
  }
}

std::span<std::byte> Link::target() {
  if (!has_header_) return std::as_writable_bytes(std::span(&header_, 1));
  return header_.kind == Kind::chunk ? unfilled_.front().first(header_.size) : std::as_writable_bytes(std::span(body_));
}

std::span<std::byte> Link::room() {
  const std::span<std::byte> rest = target().subspan(filled_);
  return rest.size() >= buffer_.size() ? rest : buffer_;
}

void Link::add_received(std::size_t bytes) {
  bytes_received_ += bytes;
  if (room().data() == buffer_.data()) {
    buffered_ = std::span(buffer_).first(bytes);
  } else {
    filled_ += bytes;
  }
}

bool Link::fill_target() {
  const std::span<std::byte> rest = target().subspan(filled_);
  const std::size_t count = std::min(rest.size(), buffered_.size());
  std::copy_n(buffered_.begin(), count, rest.begin());
  buffered_ = buffered_.subspan(count);
  filled_ = count == rest.size() ? 0 : filled_ + count;
  return count == rest.size();
}

std::optional<Payload> Link::receive() {
  while (fill_target()) {
    has_header_ = !has_header_;
    if (has_header_) {
      begin_frame();
    } else if (auto payload = finish_frame()) {
      return payload;
    }
  }
  return std::nullopt;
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
  arriving_.tensors = room_for(sizes, limits_, pool_);
  for (const Floats& tensor : arriving_.tensors) unfilled_.push_back(std::as_writable_bytes(tensor.span()));
}

std::vector<Floats> Link::room_for(const std::vector<std::uint64_t>& sizes, Limits limits, const FloatPool& pool) {
  for (const std::uint64_t size : sizes) {
    if (size == 0 || size > limits.floats) throw Error("it sent a tensor that is too large");
    limits.floats -= size;
  }
  std::vector<Floats> tensors;
  tensors.reserve(sizes.size());
  for (const std::uint64_t size : sizes) tensors.push_back(pool.take(size));
  return tensors;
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
