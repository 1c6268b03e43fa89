#include "storage/tables/row_map.hpp"

#include <fmt/format.h>
#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "core/keys.hpp"
#include "core/range.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

/// How many keys ahead memory is asked for.
constexpr std::size_t lead = 16;

std::uint32_t slot_hash(std::uint64_t key) { return static_cast<std::uint32_t>(hash_of(key)); }

/// An index is at most four fifths full.
std::uint64_t slots_for(std::uint64_t records) { return records + (records / 4) + 2; }

void* map_pages(std::size_t bytes) {
  return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void* grow_pages(void* memory, std::size_t from, std::size_t to) {
#ifdef __SANITIZE_THREAD__
  // The sanitizer does not follow mremap, and would take two tables that had the same address for one.
  void* grown = map_pages(to);
  if (grown == MAP_FAILED) return grown;
  std::memcpy(grown, memory, from);
  munmap(memory, from);
  return grown;
#else
  return mremap(memory, from, to, MREMAP_MAYMOVE);
#endif
}

}  // namespace

void Pages::reserve(std::size_t bytes) {
  if (bytes <= bytes_) return;
  constexpr std::size_t huge_page = 2U << 20U;
  const std::size_t unit = std::clamp<std::size_t>(std::bit_floor(bytes) / 4, 4096, 64 * huge_page);
  bytes = round_up(bytes, unit);
  void* grown = memory_ == nullptr ? map_pages(bytes) : grow_pages(memory_, bytes_, bytes);
  if (grown == MAP_FAILED) throw Error(fmt::format("there is no memory for {} MiB of a table", bytes >> 20U));
  memory_ = grown;
  bytes_ = bytes;
  if (bytes >= 2 * huge_page) madvise(memory_, bytes, MADV_HUGEPAGE);
}

void Pages::release() {
  if (memory_ != nullptr) munmap(memory_, bytes_);
  memory_ = nullptr;
  bytes_ = 0;
}

std::uint32_t RowMap::probe(std::uint32_t hash, std::uint32_t from) const {
  std::uint32_t slot = from & mask_;
  while (slots()[slot] != 0 && ((slots()[slot] ^ hash) & ~mask_) != 0) slot = (slot + 1) & mask_;
  return slot;
}

std::uint32_t RowMap::find(std::uint64_t key) const {
  if (size_ == 0) return absent;
  const std::uint32_t hash = slot_hash(key);
  for (std::uint32_t slot = probe(hash, hash); slots()[slot] != 0; slot = probe(hash, slot + 1)) {
    const std::uint32_t number = (slots()[slot] & mask_) - 1;
    if (head(number).key == key) return number;
  }
  return absent;
}

void RowMap::find(std::span<const std::uint64_t> keys, std::vector<std::uint32_t>& numbers) const {
  numbers.assign(keys.size(), absent);
  if (size_ == 0) return;
  // Three stages, each `lead` keys behind the one before: ask for the slot, ask for the record, compare the key.
  for (std::size_t i = 0; i < keys.size() + (2 * lead); ++i) {
    if (i < keys.size()) __builtin_prefetch(slots() + (slot_hash(keys[i]) & mask_));
    if (const std::size_t next = i - lead; next < keys.size()) {
      const std::uint32_t hash = slot_hash(keys[next]);
      numbers[next] = (slots()[probe(hash, hash)] & mask_) - 1;
      if (numbers[next] != absent) {
        __builtin_prefetch(record(numbers[next]));
        __builtin_prefetch(record(numbers[next] + 1) - 1);
      }
    }
    const std::size_t last = i - (2 * lead);
    if (last < keys.size() && numbers[last] != absent && head(numbers[last]).key != keys[last])
      numbers[last] = find(keys[last]);
  }
}

std::uint32_t RowMap::add(std::uint64_t key) {
  constexpr std::uint32_t most_records = 3'000'000'000;
  if (size_ == most_records) throw Error("a shard can hold 3 billion rows of a table; use more shards");
  records_.reserve((size_ + std::size_t{1}) * stride_ * sizeof(float));
  head(size_) = {key, 0, 0};
  if (slots_for(++size_) > mask_) {
    build_index();
  } else {
    enter(slot_hash(key), size_ - 1);
  }
  return size_ - 1;
}

std::uint32_t RowMap::find_or_add(std::uint64_t key) {
  const std::uint32_t number = find(key);
  return number == absent ? add(key) : number;
}

void RowMap::enter(std::uint32_t hash, std::uint32_t number) {
  std::uint32_t slot = hash & mask_;
  while (slots()[slot] != 0) slot = (slot + 1) & mask_;
  slots()[slot] = (hash & ~mask_) | (number + 1);
}

void RowMap::move(std::uint32_t from, std::uint32_t to) const {
  if (from != to) std::copy_n(record(from), stride_, record(to));
}

// From the records, so that the old index can go first.
void RowMap::build_index() {
  const std::uint64_t count = std::bit_ceil(std::max<std::uint64_t>(slots_for(size_) + 1, 1024));
  index_.release();
  const std::uint32_t size = std::exchange(size_, 0);
  index_.reserve(count * sizeof(std::uint32_t));
  mask_ = static_cast<std::uint32_t>(count - 1);
  size_ = size;
  for (std::uint32_t number = 0; number < size_; ++number) {
    if (size_ - number > lead) __builtin_prefetch(slots() + (slot_hash(head(number + lead).key) & mask_));
    enter(slot_hash(head(number).key), number);
  }
}

void RowMap::clear() {
  size_ = mask_ = 0;
  records_.release();
  index_.release();
}

}  // namespace troupe
