#pragma once

// The manifest of a save of tables, and the blocks that rows travel in. docs/formats.md describes both.

#include <cstdint>
#include <string>
#include <vector>

#include "core/floats.hpp"
#include "troupe/tables.hpp"

namespace troupe {

/// A table keeps three maps from keys to records. They are numbered 3 * table + kind.
enum class MapKind : std::uint8_t {
  rows,
  /// Keys that have not yet been seen often enough.
  waiting,
  /// What the rows that have changed since the best evaluation were then.
  undo,
};

constexpr std::size_t maps_in_a_table = 3;

/// Records of one map, each `stride` floats long with its head.
struct RowBlock {
  std::uint32_t map = 0;
  std::uint32_t stride = 0;
  Floats records{};

  [[nodiscard]] std::size_t size() const { return records.size() / stride; }
  [[nodiscard]] MapKind kind() const { return static_cast<MapKind>(map % maps_in_a_table); }
  void serialize(auto& archive) { archive(map, stride, records); }
};

struct RowFile {
  std::string name{};
  std::uint64_t bytes = 0;
  /// For each map, whether the file has all of it, or only what changed since the file before.
  std::vector<std::uint8_t> whole{};

  void serialize(auto& archive) { archive(name, bytes, whole); }
};

/// What one shard saved.
struct SavedPart {
  /// For each table.
  std::vector<std::uint64_t> sizes{};
  /// The oldest first.
  std::vector<RowFile> files{};

  void serialize(auto& archive) { archive(sizes, files); }
};

void serialize(auto& archive, Table& table) { archive(table.name, table.width, table.initial_range); }

struct SavedTables {
  /// Absolute.
  std::string folder{};
  std::uint64_t seed = 0;
  std::vector<Table> tables{};
  std::vector<SavedPart> parts{};

  void serialize(auto& archive) { archive(folder, seed, tables, parts); }
};

}  // namespace troupe
