#include "comm/fabric_router.hpp"

#include <algorithm>
#include <asio/post.hpp>
#include <thread>

#include "core/archive.hpp"

namespace troupe {

FabricRouter::FabricRouter(asio::io_context& io, std::shared_ptr<Fabric> fabric) : io_(io), fabric_(std::move(fabric)) {
  int rank = 0;
  for (const std::uint64_t token : fabric_->tokens()) ranks_[process_of(token)] = rank++;
}

std::optional<int> FabricRouter::rank_of(NodeId peer, NodeId own) const {
  const auto found = ranks_.find(process_of(peer));
  return found != ranks_.end() && ranks_.contains(process_of(own)) ? std::optional(found->second) : std::nullopt;
}

Payload FabricRouter::send(const std::shared_ptr<Route>& route, Payload payload) {
  std::vector<std::uint64_t> sizes;
  std::ranges::transform(payload.tensors, std::back_inserter(sizes), &Floats::size);
  if (!sizes.empty()) {
    // One that was sent on a link which then broke keeps its tag for ever, so it is never taken for another.
    for (int tries = 0; !addresses_.emplace(route->rank, last_tag_ = (last_tag_ + 1) % Fabric::tags).second; ++tries) {
      if (tries == Fabric::tags) throw Error("too many of its tensors are on their way");
    }
    begin({.route = route, .address = std::pair(route->rank, last_tag_)}, payload.tensors, route->rank, last_tag_);
  }
  return pack(sizes, last_tag_, payload.bytes);
}

void FabricRouter::receive(const std::shared_ptr<Route>& route, const Payload& from_link) {
  std::vector<std::uint64_t> sizes;
  int tag = 0;
  Payload payload;
  unpack(from_link, sizes, tag, payload.bytes);
  if (sizes.empty()) return route->deliver(payload);
  payload.tensors = Link::room_for(sizes, route->limits, route->pool);
  begin({.route = route, .payload = payload}, payload.tensors, route->rank, tag);
  route->arriving.push_back(last_id_);
}

void FabricRouter::begin(Transfer transfer, const std::vector<Floats>& tensors, int rank, int tag) {
  // Each piece that ends shows that the transfer is alive.
  constexpr std::size_t piece_floats = 1U << 20U;
  Transfer& own = transfers_[++last_id_] = std::move(transfer);
  last_progress_ = Clock::now();
  poll_after(Seconds(0));
  for (const Floats& tensor : tensors) {
    for (std::size_t first = 0; first < tensor.size(); first += piece_floats) {
      const Floats piece = tensor.slice(first, std::min(first + piece_floats, tensor.size()));
      own.address ? fabric_->send(rank, tag, piece, last_id_) : fabric_->receive(rank, tag, piece, last_id_);
      ++own.pieces_left;
      ++pieces_out_;
    }
  }
}

void FabricRouter::close() {
  is_closed_ = true;
  timer_.cancel();
}

// NOLINTBEGIN(misc-no-recursion): each handler runs after the call that began it has returned

void FabricRouter::poll_after(Seconds wait) {
  if (will_poll_ || is_closed_) return;
  if (wait > Seconds(0)) {
    timer_.expires_at(after(Clock::now(), wait));
    return timer_.async_wait([this](const std::error_code& cancelled) {
      if (!cancelled) poll_after(Seconds(0));
    });
  }
  will_poll_ = true;
  asio::post(io_, [this] { poll(); });
}

// The longer nothing has moved, the longer it sleeps. So a lost rank does not keep a core busy.
void FabricRouter::poll() {
  constexpr Seconds busy_wait{0.005};
  constexpr Seconds longest_sleep{0.1};
  will_poll_ = false;
  if (pieces_out_ == 0) return;
  std::vector<Fabric::Ended> pieces;
  try {
    pieces = fabric_->poll();
  } catch (const Error& error) {
    for (const auto& [id, transfer] : std::map(transfers_)) {
      if (const std::shared_ptr<Route> route = transfer.route.lock()) route->fail(error.what());
    }
  }
  if (pieces.empty()) std::this_thread::yield();
  for (const Fabric::Ended& piece : pieces) finish_piece(piece);
  const Seconds idle = Clock::now() - last_progress_;
  if (pieces_out_ > 0) poll_after(idle < busy_wait ? Seconds(0) : std::min(idle / 64, longest_sleep));
}

// NOLINTEND(misc-no-recursion)

void FabricRouter::finish_piece(const Fabric::Ended& piece) {
  --pieces_out_;
  last_progress_ = Clock::now();
  Transfer& transfer = transfers_.at(piece.id);
  const std::shared_ptr<Route> route = transfer.route.lock();
  if (route && !piece.error.empty()) route->fail(piece.error);
  if (--transfer.pieces_left > 0) return;
  if (route && !transfer.address) return deliver_in_order(*route);
  if (transfer.address) addresses_.erase(*transfer.address);
  transfers_.erase(piece.id);
  // Those that were waiting for it go too.
  if (!route)
    std::erase_if(transfers_,
                  [](const auto& each) { return each.second.pieces_left == 0 && each.second.route.expired(); });
}

void FabricRouter::deliver_in_order(Route& route) {
  for (; !route.arriving.empty() && transfers_.at(route.arriving.front()).pieces_left == 0;
       route.arriving.pop_front()) {
    const Payload payload = std::move(transfers_.extract(route.arriving.front()).mapped().payload);
    try {
      route.deliver(payload);
    } catch (const std::exception& error) {
      route.fail(error.what());
    }
  }
}

}  // namespace troupe
