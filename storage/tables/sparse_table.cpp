#include "storage/tables/sparse_table.hpp"

#include <algorithm>
#include <tuple>

#include "core/check.hpp"
#include "core/hash.hpp"
#include "core/seeds.hpp"

namespace troupe {
namespace {

/// Below this, a call of memcpy costs more than the copy.
constexpr std::size_t long_row = 48;

void copy_row(const float* from, std::size_t size, float* to) {
  if (size >= long_row) return void(std::copy_n(from, size, to));
  constexpr std::size_t piece = 4;
  std::size_t i = 0;
  for (; i + piece <= size; i += piece) __builtin_memcpy(to + i, from + i, piece * sizeof(float));
  for (std::size_t rest = 0; rest < piece - 1 && i + rest < size; ++rest) to[i + rest] = from[i + rest];
}

/// `RowMap::find` has asked only for the two ends of each record.
void prefetch_later_row(const RowMap& rows, std::span<const std::uint32_t> numbers, std::size_t now, std::size_t size) {
  constexpr std::size_t rows_ahead = 3;
  constexpr std::size_t floats_in_a_cache_line = 16;
  if (size < long_row || now + rows_ahead >= numbers.size() || numbers[now + rows_ahead] == RowMap::absent) return;
  const float* row = rows.values(numbers[now + rows_ahead]);
  for (std::size_t i = 0; i < size; i += floats_in_a_cache_line) __builtin_prefetch(row + i);
}

}  // namespace

SparseTable::SparseTable(const Table& table, std::uint64_t seed, std::size_t state, Limits limits)
    : table_(table),
      random_(random_for(seed, Draw::first_rows).fork(Hash().add(table.name).value())),
      limits_(limits),
      maps_{RowMap(table.width + state), RowMap(0), RowMap(table.width)} {}

void SparseTable::first_values(std::uint64_t key, float* row) const {
  const float range = table_.initial_range;
  Random random = random_.fork(key);
  for (std::size_t i = 0; i < width(); ++i) row[i] = range == 0 ? 0 : random.uniform(-range, range);
}

std::uint64_t SparseTable::size(bool best) const {
  const RowMap& rows = map(MapKind::rows);
  const RowMap& undo = map(MapKind::undo);
  std::uint64_t count = rows.size();
  for (std::uint32_t i = 0; best && i < undo.size(); ++i) {
    if (undo.head(i).count != count_of_no_row) ++count;
    if (rows.find(undo.head(i).key) != RowMap::absent) --count;
  }
  return count;
}

void SparseTable::read(std::span<const std::uint64_t> keys, bool best, std::span<float> rows) const {
  // Few enough that the records are still in the cache when they are copied.
  constexpr std::size_t keys_at_once = 512;
  std::vector<std::uint32_t> numbers;
  for (std::size_t first = 0; first < keys.size(); first += keys_at_once) {
    map(MapKind::rows).find(keys.subspan(first, std::min(keys_at_once, keys.size() - first)), numbers);
    for (std::size_t i = first; i < first + numbers.size(); ++i) {
      const RowMap* source = &map(MapKind::rows);
      prefetch_later_row(*source, numbers, i - first, width());
      std::uint32_t number = numbers[i - first];
      if (const std::uint32_t old = best ? map(MapKind::undo).find(keys[i]) : RowMap::absent; old != RowMap::absent) {
        source = &map(MapKind::undo);
        number = source->head(old).count == count_of_no_row ? RowMap::absent : old;
      }
      float* row = rows.data() + (i * width());
      number == RowMap::absent ? first_values(keys[i], row) : copy_row(source->values(number), width(), row);
    }
  }
}

void SparseTable::draft(std::span<const std::uint64_t> keys, Draft& draft) const {
  const RowMap& rows = map(MapKind::rows);
  const std::size_t length = rows.stride() - RowHead::floats;
  rows.find(keys, draft.numbers);
  draft.values.resize(keys.size() * length);
  for (std::size_t i = 0; i < keys.size(); ++i) {
    prefetch_later_row(rows, draft.numbers, i, length);
    float* values = draft.values.data() + (i * length);
    if (draft.numbers[i] != RowMap::absent) {
      copy_row(rows.values(draft.numbers[i]), length, values);
    } else {
      first_values(keys[i], values);
      std::fill(values + width(), values + length, 0.0F);
    }
  }
}

float SparseTable::admit(std::uint64_t key, float sightings, std::uint32_t step) {
  if (limits_.admit_after <= 1) return sightings;
  RowMap& waiting = editable(MapKind::waiting);
  RowHead& head = waiting.head(waiting.find_or_add(key));
  const float total = head.count + sightings;
  const bool is_enough = total >= static_cast<float>(limits_.admit_after);
  head = {key, is_enough ? 0 : total, step};
  return is_enough ? total : 0;
}

void SparseTable::remember(std::uint64_t key, std::uint32_t number, std::uint32_t step) {
  RowMap& undo = editable(MapKind::undo);
  if (!keeps_undo_ || undo.find(key) != RowMap::absent) return;
  const RowMap& rows = map(MapKind::rows);
  const std::uint32_t old = undo.add(key);
  undo.head(old) = {key, number == RowMap::absent ? count_of_no_row : rows.head(number).count, step};
  number == RowMap::absent ? first_values(key, undo.values(old))
                           : copy_row(rows.values(number), width(), undo.values(old));
}

void SparseTable::store(std::span<const std::uint64_t> keys, std::span<const float> sightings, const Draft& draft,
                        std::uint64_t step) {
  const auto now = static_cast<std::uint32_t>(step);
  RowMap& rows = editable(MapKind::rows);
  const std::size_t length = rows.stride() - RowHead::floats;
  for (std::size_t i = 0; i < keys.size(); ++i) {
    std::uint32_t number = draft.numbers[i];
    const float seen = number == RowMap::absent ? admit(keys[i], sightings[i], now) : sightings[i];
    if (seen == 0) continue;
    remember(keys[i], number, now);
    if (number == RowMap::absent) number = rows.add(keys[i]);
    rows.head(number).count += seen;
    rows.head(number).changed_at = now;
    copy_row(draft.values.data() + (i * length), length, rows.values(number));
  }
}

template <class Predicate>
void SparseTable::drop_if(MapKind kind, std::uint32_t step, Predicate drops) {
  RowMap& records = editable(kind);
  was_rewritten_.at(static_cast<std::size_t>(kind)) = true;
  records.keep_if([&](std::uint32_t number) {
    if (!drops(records.head(number))) return true;
    if (kind == MapKind::rows) remember(records.head(number).key, number, step);
    return false;
  });
}

void SparseTable::trim(std::uint64_t step) {
  const auto now = static_cast<std::uint32_t>(step);
  // The lower, the likelier to stay.
  const auto rank = [now](const RowHead& head) { return std::tuple(now - head.changed_at, -head.count, +head.key); };
  for (const MapKind kind : {MapKind::rows, MapKind::waiting}) {
    const RowMap& records = map(kind);
    if (records.size() <= limits_.max_rows) continue;
    // It takes a pass over all rows, so it makes room for many.
    const std::uint64_t kept = limits_.max_rows - (limits_.max_rows / 10);
    std::vector<decltype(rank({}))> ranks;
    ranks.reserve(records.size());
    for (std::uint32_t i = 0; i < records.size(); ++i) ranks.push_back(rank(records.head(i)));
    std::ranges::nth_element(ranks, ranks.begin() + static_cast<std::ptrdiff_t>(kept));
    drop_if(kind, now, [&](const RowHead& head) { return rank(head) >= ranks[kept]; });
  }
}

void SparseTable::shrink(const Shrink& options, std::uint64_t step) {
  const auto now = static_cast<std::uint32_t>(step);
  for (const MapKind kind : {MapKind::rows, MapKind::waiting}) {
    drop_if(kind, now, [&](RowHead& head) {
      head.count *= static_cast<float>(options.decay);
      const bool is_idle = options.max_idle_steps > 0 && now - head.changed_at > options.max_idle_steps;
      return is_idle || head.count == 0 || head.count < options.min_count;
    });
  }
}

void SparseTable::keep_best() {
  keeps_undo_ = true;
  editable(MapKind::undo).clear();
  was_rewritten_.at(static_cast<std::size_t>(MapKind::undo)) = true;
}

void SparseTable::insert(const RowBlock& block) {
  RowMap& records = editable(block.kind());
  require(
      block.stride == records.stride() || (block.kind() == MapKind::rows && block.stride == RowHead::floats + width()),
      "the saved rows of the table \"{}\" have another width, or the state of another optimizer", table_.name);
  constexpr std::size_t keys_at_once = 1024;
  std::vector<std::uint64_t> keys;
  std::vector<std::uint32_t> numbers;
  for (std::size_t first = 0; first < block.size(); first += keys_at_once) {
    const auto source = [&](std::size_t i) { return block.records.data() + ((first + i) * block.stride); };
    keys.resize(std::min(keys_at_once, block.size() - first));
    for (std::size_t i = 0; i < keys.size(); ++i) keys[i] = RowHead::of(source(i)).key;
    records.find(keys, numbers);
    for (std::size_t i = 0; i < keys.size(); ++i) {
      float* record = records.record(numbers[i] == RowMap::absent ? records.find_or_add(keys[i]) : numbers[i]);
      copy_row(source(i), block.stride, record);
      std::fill(record + block.stride, record + records.stride(), 0.0F);
    }
  }
}

bool SparseTable::take_was_rewritten(MapKind kind) {
  return std::exchange(was_rewritten_.at(static_cast<std::size_t>(kind)), false);
}

}  // namespace troupe
