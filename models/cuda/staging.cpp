#include "models/cuda/staging.hpp"

#include <algorithm>

namespace troupe::gpu {
namespace {

/// Calls `visit(name, values, offset)` for each column that travels, and returns the bytes that all take.
template <class Visit>
std::size_t for_each_column(const Batch& batch, Visit visit) {
  std::size_t offset = 0;
  const auto place = [&](const std::string& name, auto values) {
    visit(name, values, offset);
    offset += aligned(values.size_bytes());
  };
  for (const Column& column : batch.schema()) {
    if (column.type == ColumnType::dense) place(column.name, batch.dense(column.name));
    if (column.type == ColumnType::integer) place(column.name, batch.integers(column.name));
  }
  return offset;
}

}  // namespace

std::shared_ptr<Slot> Staging::free_slot() {
  // Beyond this, the feeder waits for the GPU.
  constexpr std::size_t enough_slots = 6;
  const auto found = std::ranges::find(slots_, 1, &std::shared_ptr<Slot>::use_count);
  if (found == slots_.end() || (slots_.size() < enough_slots && !has_happened((*found)->idle)))
    return slots_.emplace_back(std::make_shared<Slot>());
  std::rotate(found, found + 1, slots_.end());
  check(cudaEventSynchronize(slots_.back()->idle.get()), "on the card");
  return slots_.back();
}

std::shared_ptr<Slot> Staging::send(const Batch& batch) {
  std::shared_ptr<Slot> slot = free_slot();
  slot->bytes = for_each_column(batch, [](const auto&... /*column*/) {});
  if (slot->bytes > slot->capacity) {
    const std::size_t capacity = std::max(slot->bytes, 2 * slot->capacity);
    outgrown_.push_back(std::exchange(slot->pinned, allocate_pinned(capacity)));
    outgrown_.push_back(std::exchange(slot->on_card, allocate(capacity)));
    slot->capacity = capacity;
  }
  for_each_column(batch, [&](const std::string&, auto values, std::size_t offset) {
    std::ranges::copy(std::as_bytes(values), slot->pinned.get() + offset);
  });
  copy(slot->on_card.get(), slot->pinned.get(), slot->bytes, stream_.get());
  record(slot->idle, stream_.get());
  return slot;
}

void find_columns(const std::byte* copy_of_slot, CudaPass& pass) {
  const auto point = [&]<class Number>(const std::string& name, std::span<const Number> values, std::size_t offset) {
    const std::span on_card(reinterpret_cast<const Number*>(copy_of_slot + offset), values.size());
    if constexpr (std::is_same_v<Number, float>) {
      pass.dense[name] = on_card;
    } else {
      pass.integers[name] = on_card;
    }
  };
  for_each_column(pass.host.batch, point);
}

}  // namespace troupe::gpu
