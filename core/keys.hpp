#pragma once

#include <cstdint>
#include <span>

#include "core/floats.hpp"
#include "troupe/batch.hpp"

namespace troupe {

/// Spreads keys evenly, however regular they are. The high half chooses a shard, and the low half a slot.
constexpr std::uint64_t hash_of(std::uint64_t key) {
  key = (key ^ (key >> 32U)) * 0xD6E8FEB86659FD93;
  key = (key ^ (key >> 32U)) * 0xD6E8FEB86659FD93;
  return key ^ (key >> 32U);
}

constexpr std::uint32_t shard_of(std::uint64_t key, std::uint32_t shards) {
  return static_cast<std::uint32_t>(((hash_of(key) >> 32U) * shards) >> 32U);
}

/// Keys in a buffer that is pooled, shared and sent as floats are.
struct Keys {
  Floats buffer{};

  static Keys take(const FloatPool& pool, std::size_t count) { return {pool.take(2 * count)}; }
  [[nodiscard]] std::size_t size() const { return buffer.size() / 2; }
  [[nodiscard]] std::span<std::uint64_t> span() const {
    return {reinterpret_cast<std::uint64_t*>(buffer.data()), size()};
  }
  [[nodiscard]] Keys slice(std::size_t begin, std::size_t end) const { return {buffer.slice(2 * begin, 2 * end)}; }

  void serialize(auto& archive) { archive(buffer); }
};

/// Gives keys to a sample that comes after all which have some.
inline void append_keys(KeyColumn& column, std::size_t sample, std::span<const std::uint64_t> keys,
                        std::span<const float> values) {
  column.ends.resize(sample, column.keys.size());
  if (!values.empty()) column.values.resize(column.keys.size(), 1);
  column.values.insert(column.values.end(), values.begin(), values.end());
  for (const std::uint64_t key : keys) column.keys.push_back(key);
  if (!column.values.empty()) column.values.resize(column.keys.size(), 1);
  column.ends.push_back(column.keys.size());
}

}  // namespace troupe
