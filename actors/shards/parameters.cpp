#include "actors/shards/parameters.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "core/check.hpp"

namespace troupe {

Range slice_of(const CheckedJob& checked, std::uint32_t shard, std::uint32_t shards) {
  const Range even = Range{0, checked.size}.part(shard, shards);
  if (!checked.rule->needs_whole_tensors()) return even;
  const auto tensor_from = [&](std::size_t offset) {
    const auto block =
        std::ranges::lower_bound(checked.blocks, offset, {}, [](const Block& each) { return each.range.begin; });
    return block == checked.blocks.end() ? checked.size : block->range.begin;
  };
  return {tensor_from(even.begin), tensor_from(even.end)};
}

ModelState slice_of(const ModelState& state, Range slice) {
  return state.with_each(
      [&](const Floats& vector) { return vector.empty() ? vector : vector.slice(slice.begin, slice.end); });
}

Floats concatenated(const std::vector<Floats>& parts, const FloatPool& pool) {
  if (parts.size() == 1) return parts[0];
  std::size_t size = 0;
  for (const Floats& part : parts) size += part.size();
  const Floats whole = pool.take(size);
  float* end = whole.data();
  for (const Floats& part : parts) end = std::copy_n(part.data(), part.size(), end);
  return whole;
}

NodeId reader_of(const std::vector<NodeId>& holders, NodeId own, std::size_t turn) {
  return std::ranges::count(holders, own) > 0 ? own : holders.at(turn % holders.size());
}

KeySet::KeySet(std::span<const std::uint64_t> named, std::uint32_t shards, const FloatPool& pool)
    : keys(Keys::take(pool, named.size())), numbers(named.size()), firsts(shards + 1) {
  require(named.size() < 1U << 30U, "a batch can name at most 2^30 keys of a table");
  // Each slot has a key's number plus 1.
  std::vector<std::uint32_t> slots(std::bit_ceil((3 * named.size()) + 1));
  const std::span<std::uint64_t> distinct = keys.span();
  std::uint32_t count = 0;
  for (std::size_t i = 0; i < named.size(); ++i) {
    std::size_t slot = hash_of(named[i]) & (slots.size() - 1);
    while (slots[slot] != 0 && distinct[slots[slot] - 1] != named[i]) slot = (slot + 1) & (slots.size() - 1);
    if (slots[slot] == 0) {
      distinct[count] = named[i];
      slots[slot] = ++count;
    }
    numbers[i] = slots[slot] - 1;
  }
  keys = keys.slice(0, count);
  firsts.back() = count;

  if (shards > 1) {
    std::vector<std::size_t> next(shards + 1);
    for (const std::uint64_t key : keys.span()) ++next[shard_of(key, shards) + 1];
    std::partial_sum(next.begin(), next.end(), next.begin());
    firsts = next;
    const Keys sorted = Keys::take(pool, count);
    for (std::uint32_t i = 0; i < count; ++i) {
      slots[i] = static_cast<std::uint32_t>(next[shard_of(distinct[i], shards)]++);
      sorted.span()[slots[i]] = distinct[i];
    }
    for (std::uint32_t& number : numbers) number = slots[number];
    keys = sorted;
  }
  sightings = pool.take(count);
  std::ranges::fill(sightings.span(), 0.0F);
  for (const std::uint32_t number : numbers) ++sightings.data()[number];
}

Parameters Parameters::of(const std::vector<Pulled>& pulled, const FloatPool& pool) {
  const auto join = [&](auto part_of) {
    std::vector<Floats> parts;
    std::ranges::transform(pulled, std::back_inserter(parts), part_of);
    return concatenated(parts, pool);
  };
  Parameters joined{join([](const Pulled& each) { return each.slice.weights; })};
  for (std::size_t table = 0; !pulled.empty() && table < pulled[0].rows.size(); ++table)
    joined.rows.push_back(join([&](const Pulled& each) { return each.rows.at(table); }));
  return joined;
}

Needs::Needs(const Node& node, std::span<const FetchedBatch> batches, std::uint32_t shards)
    : node_(node), shards_(shards), batch_firsts_(node.checked.tables.size(), {0}) {
  if (batch_firsts_.empty()) return;
  std::vector<std::vector<std::uint64_t>> named(batch_firsts_.size());
  std::vector<std::vector<std::uint64_t>> own = named;
  for (const FetchedBatch& fed : batches) {
    node.checked.model->name_keys(*fed.batch, own);
    for (std::size_t table = 0; table < named.size(); ++table) {
      if (named[table].empty()) {
        named[table].swap(own[table]);
      } else {
        const auto before = std::ssize(named[table]);
        named[table].resize(named[table].size() + own[table].size());
        std::ranges::copy(own[table], named[table].begin() + before);
      }
      own[table].clear();
      batch_firsts_[table].push_back(named[table].size());
    }
  }
  for (const std::vector<std::uint64_t>& keys : named) tables_.emplace_back(keys, shards, node.pool);
}

std::vector<Keys> Needs::keys_of(std::uint32_t shard) const {
  std::vector<Keys> keys;
  keys.reserve(tables_.size());
  for (const KeySet& table : tables_) keys.push_back(table.keys.slice(table.firsts[shard], table.firsts[shard + 1]));
  return keys;
}

std::vector<Floats> Needs::zeroed_rows() const {
  std::vector<Floats> rows;
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    rows.push_back(node_.pool.take(tables_[table].keys.size() * node_.checked.spec.tables[table].width));
    std::ranges::fill(rows.back().span(), 0.0F);
  }
  return rows;
}

std::vector<Rows> Needs::rows_for(std::size_t batch, const std::vector<Floats>& weights,
                                  const std::vector<Floats>& gradients) const {
  std::vector<Rows> rows;
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    require(weights.at(table).size() == gradients[table].size(), "a shard sent the wrong number of rows");
    const Range own{batch_firsts_[table][batch], batch_firsts_[table][batch + 1]};
    rows.push_back({node_.checked.spec.tables[table].width, own.of(std::span(tables_[table].numbers)),
                    weights[table].data(), gradients[table].data()});
  }
  return rows;
}

Push Needs::push_to(std::uint32_t shard, const Parameters& values) const {
  const Range slice = slice_of(node_.checked, shard, shards_);
  Push push{.shard = shard, .dense = values.dense.slice(slice.begin, slice.end)};
  for (std::size_t table = 0; table < tables_.size(); ++table) {
    const KeySet& set = tables_[table];
    const std::size_t width = node_.checked.spec.tables[table].width;
    const auto [begin, end] = std::pair(set.firsts[shard], set.firsts[shard + 1]);
    push.tables.push_back({set.keys.slice(begin, end), set.sightings.slice(begin, end),
                           values.rows[table].slice(begin * width, end * width)});
  }
  return push;
}

}  // namespace troupe
