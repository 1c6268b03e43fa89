#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/export.hpp"

namespace troupe {

/// A sparse table: a row of weights for each 64-bit key. Only rows that have been trained take memory.
struct Table {
  std::string name{};
  std::size_t width = 1;
  /// A row starts uniform within this distance of 0, from the job's seed, the table's name and the key.
  float initial_range = 0;

  bool operator==(const Table&) const = default;
};

/// A read-only view of a model's tables, for any thread. Naming a table that is not there throws InputError.
class TROUPE_API Tables {
 public:
  using Visitor = std::function<void(std::uint64_t key, std::span<const float> row)>;

  virtual ~Tables() = default;

  [[nodiscard]] virtual const std::vector<Table>& list() const = 0;
  /// How many rows it has.
  [[nodiscard]] virtual std::uint64_t size(std::string_view table) const = 0;
  /// One row after another. A key without a row gives the values that it would start from.
  [[nodiscard]] virtual std::vector<float> look_up(std::string_view table,
                                                   std::span<const std::uint64_t> keys) const = 0;
  /// Every row, in no particular order. It throws for the tables of a run that is still going.
  virtual void visit(std::string_view table, const Visitor& visitor) const = 0;
};

/// Where a save puts the rows of tables. Each server writes its own shards, to this folder on its own disk.
struct TableSaves {
  /// The folder of the checkpoint's file. Rows that no *.ckpt file in it needs are removed.
  std::filesystem::path folder{};
  /// Every so many saves have all rows, and those between have only the rows that changed.
  std::uint64_t whole_every = 1;
};

}  // namespace troupe
