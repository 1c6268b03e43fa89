#include "storage/tables/row_source.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "core/check.hpp"
#include "core/keys.hpp"

namespace troupe {
namespace {

constexpr std::size_t block_floats = 1U << 20U;

/// The beginnings of those records of a map that are wanted.
RowSource walk(std::shared_ptr<const SparseTable> table, MapKind kind, std::size_t as_map, std::size_t stride,
               std::function<bool(const RowHead&)> is_wanted) {
  return [table = std::move(table), kind, as_map, stride, is_wanted = std::move(is_wanted),
          next = std::uint32_t{0}]() mutable -> std::optional<RowBlock> {
    const RowMap& map = table->map(kind);
    const std::size_t room = std::min<std::size_t>((block_floats / stride) + 1, map.size() - next);
    const Floats records = Floats::allocate(room * stride);
    std::size_t count = 0;
    for (; next < map.size() && count < room; ++next) {
      if (is_wanted(map.head(next))) std::copy_n(map.record(next), stride, records.data() + (stride * count++));
    }
    if (count == 0) return std::nullopt;
    return RowBlock{static_cast<std::uint32_t>(as_map), static_cast<std::uint32_t>(stride),
                    records.slice(0, count * stride)};
  };
}

}  // namespace

RowSource joined(std::vector<RowSource> sources) {
  return [sources = std::move(sources), next = std::size_t{0}]() mutable -> std::optional<RowBlock> {
    for (; next < sources.size(); sources[next++] = nullptr) {
      if (std::optional<RowBlock> block = sources[next]()) return block;
    }
    return std::nullopt;
  };
}

RowSource all_records(TableSet tables, std::vector<std::optional<std::uint64_t>> since) {
  since.resize(tables.size() * maps_in_a_table);
  std::vector<RowSource> sources;
  for (std::size_t map = 0; map < since.size(); ++map) {
    const auto& table = tables[map / maps_in_a_table];
    const auto kind = static_cast<MapKind>(map % maps_in_a_table);
    sources.push_back(walk(table, kind, map, table->map(kind).stride(), [step = since[map]](const RowHead& head) {
      return !step || static_cast<std::int32_t>(head.changed_at - static_cast<std::uint32_t>(*step)) > 0;
    }));
  }
  return joined(std::move(sources));
}

RowSource model_rows(TableSet tables, bool best) {
  std::vector<RowSource> sources;
  for (std::size_t i = 0; i < tables.size(); ++i) {
    const std::size_t stride = RowHead::floats + tables[i]->width();
    const RowMap* undo = &tables[i]->map(MapKind::undo);
    sources.push_back(walk(tables[i], MapKind::rows, i * maps_in_a_table, stride,
                           [=](const RowHead& head) { return !best || undo->find(head.key) == RowMap::absent; }));
    sources.push_back(walk(tables[i], MapKind::undo, i * maps_in_a_table, stride,
                           [=](const RowHead& head) { return best && head.count != count_of_no_row; }));
  }
  return joined(std::move(sources));
}

RowSource as_first_rows(RowSource source, std::vector<Table> tables) {
  return [source = std::move(source), tables = std::move(tables)]() -> std::optional<RowBlock> {
    std::optional<RowBlock> block = source();
    while (block && block->kind() != MapKind::rows) block = source();
    if (!block) return block;
    const Table& table = tables.at(block->map / maps_in_a_table);
    const std::size_t stride = RowHead::floats + table.width;
    require(stride <= block->stride, "the saved rows of the table \"{}\" are too short", table.name);
    float* records = block->records.data();
    for (std::size_t i = 0; i < block->size(); ++i) {
      std::memmove(records + (i * stride), records + (i * block->stride), stride * sizeof(float));
      RowHead::of(records + (i * stride)).changed_at = 0;
    }
    return RowBlock{block->map, static_cast<std::uint32_t>(stride), block->records.slice(0, block->size() * stride)};
  };
}

std::vector<RowBlock> split_among(const RowBlock& block, std::uint32_t shards) {
  if (shards == 1) return {block};
  const auto record = [&](std::size_t i) { return block.records.data() + (i * block.stride); };
  const auto shard = [&](std::size_t i) { return shard_of(RowHead::of(record(i)).key, shards); };
  std::vector<std::size_t> counts(shards);
  for (std::size_t i = 0; i < block.size(); ++i) ++counts[shard(i)];
  std::vector<RowBlock> parts;
  parts.reserve(shards);
  for (std::size_t& count : counts)
    parts.push_back({block.map, block.stride, Floats::allocate(std::exchange(count, 0) * block.stride)});
  for (std::size_t i = 0; i < block.size(); ++i) {
    const std::uint32_t to = shard(i);
    std::copy_n(record(i), block.stride, parts[to].records.data() + (block.stride * counts[to]++));
  }
  return parts;
}

}  // namespace troupe
