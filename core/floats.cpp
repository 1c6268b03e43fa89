#include "core/floats.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <mutex>
#include <new>
#include <vector>

#include "core/mirror.hpp"
#include "core/range.hpp"

namespace troupe {

Floats Floats::allocate(std::size_t size) {
  constexpr std::size_t cache_line = 64;
  constexpr std::size_t huge_page = 2U << 20U;
  const std::size_t bytes = size * sizeof(float);
  // A step streams through several large buffers at once, and small pages would slow that down.
  const std::align_val_t alignment{bytes < huge_page ? cache_line : huge_page};
  auto* memory = static_cast<float*>(::operator new(bytes, alignment));
  if (bytes >= huge_page) madvise(memory, bytes, MADV_HUGEPAGE);
  return {{memory, [alignment](float* freed) { ::operator delete(freed, alignment); }}, size};
}

Floats Floats::on_cards(std::size_t size, std::size_t cards) {
  Floats floats(nullptr, size);
  floats.mirror_ = std::make_shared<Mirror>();
  floats.mirror_->cards.resize(cards);
  return floats;
}

Floats Floats::mirrored(std::size_t cards) const {
  if (cards == 0 || empty() || mirror_) return *this;
  Floats floats = on_cards(size_, cards);
  floats.mirror_->host = *this;
  return floats;
}

Floats Floats::on_host() const {
  if (!mirror_) return *this;
  const std::scoped_lock lock(mirror_->host_mutex);
  if (mirror_->host.empty()) {
    const Floats copy = allocate(size_);
    mirror_->cards.front()->copy_to(copy.span());
    mirror_->host = copy;
  }
  return mirror_->host;
}

bool Floats::is_only_handle() const {
  // Dropping a copy orders this thread after the threads that dropped theirs, which reading the count does not.
  if (data_.use_count() != 1) return false;
  std::shared_ptr<float>(data_).reset();
  return true;
}

struct FloatPool::FreeList {
  struct Spare {
    Floats buffer;
    std::uint64_t returned_at;
  };

  Floats take(std::size_t size) {
    // Sizes change with the cluster, so a buffer that many takes have passed over is freed.
    constexpr std::uint64_t stale_after = 1024;
    const std::scoped_lock lock(mutex);
    ++takes;
    std::erase_if(spares, [&](const Spare& spare) { return takes - spare.returned_at > stale_after; });
    // The latest one is the likeliest to be in a cache.
    const auto found = std::ranges::find_if(spares.rbegin(), spares.rend(),
                                            [&](const Spare& spare) { return spare.buffer.size() == size; });
    if (found == spares.rend()) return Floats::allocate(size);
    Floats buffer = std::move(found->buffer);
    spares.erase(std::next(found).base());
    return buffer;
  }

  void put_back(Floats buffer) {
    const std::scoped_lock lock(mutex);
    spares.push_back({std::move(buffer), takes});
  }

  std::mutex mutex;
  std::vector<Spare> spares;
  std::uint64_t takes = 0;
};

FloatPool::FloatPool() : free_list_(std::make_shared<FreeList>()) {}

Floats FloatPool::take(std::size_t size) const {
  if (size == 0) return {};
  // The rows of a batch are never twice the same number, so sizes are rounded up to an eighth of an octave.
  const std::size_t unit = std::max<std::size_t>(std::bit_floor(size) / 8, 1);
  Floats buffer = free_list_->take(round_up(size, unit));
  float* data = buffer.data();
  auto give_back = [buffer = std::move(buffer), free_list = std::weak_ptr(free_list_)](float*) mutable {
    if (const auto alive = free_list.lock()) alive->put_back(std::move(buffer));
  };
  return {{data, std::move(give_back)}, size};
}

}  // namespace troupe
