#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/tensor.hpp"

namespace troupe {

enum class ColumnType : std::uint8_t {
  dense,    ///< floats of a fixed shape
  integer,  ///< 64-bit integers of a fixed shape
  keys,     ///< any number of 64-bit keys for each sample
};

/// One named field of a sample. Built-in models read "input" and "target".
/// A dense column "weight", of one number, weights the samples in every average.
struct Column {
  std::string name{};
  ColumnType type = ColumnType::dense;
  /// Of one sample.
  Shape shape{};
  /// If it holds classes and their number is known, a model with too few outputs is refused at the start.
  std::size_t classes = 0;

  bool operator==(const Column&) const = default;
};

using Schema = std::vector<Column>;

/// The keys of all of a batch's samples, one sample after another.
struct KeyColumn {
  std::vector<std::uint64_t> keys{};
  /// A number for each key, or else empty: each then counts as 1.
  std::vector<float> values{};
  /// Where each sample's keys end. Samples past the last entry have none.
  std::vector<std::size_t> ends{};

  [[nodiscard]] std::size_t begin_of(std::size_t sample) const { return sample == 0 ? 0 : end_of(sample - 1); }
  [[nodiscard]] std::size_t end_of(std::size_t sample) const {
    return sample < ends.size() ? ends[sample] : keys.size();
  }
  [[nodiscard]] float value(std::size_t i) const { return values.empty() ? 1 : values[i]; }
};

/// Samples, stored column by column. Asking for a column that is absent or of another type throws InputError.
class TROUPE_API Batch {
 public:
  explicit Batch(Schema schema = {}, std::size_t size = 0);

  [[nodiscard]] const Schema& schema() const { return schema_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  /// The column of that name, or null.
  [[nodiscard]] const Column* find(std::string_view name) const;

  /// All the samples' values, one sample after another.
  [[nodiscard]] std::span<float> dense(std::string_view name);
  [[nodiscard]] std::span<const float> dense(std::string_view name) const;
  [[nodiscard]] std::span<std::int64_t> integers(std::string_view name);
  [[nodiscard]] std::span<const std::int64_t> integers(std::string_view name) const;

  /// One sample's keys; none if they were never set.
  [[nodiscard]] std::span<const std::uint64_t> keys(std::string_view name, std::size_t sample) const;
  /// Samples must be given in rising order. `values` is empty, or has a number for each key.
  void set_keys(std::string_view name, std::size_t sample, std::span<const std::uint64_t> keys,
                std::span<const float> values = {});
  [[nodiscard]] KeyColumn& keys(std::string_view name);
  [[nodiscard]] const KeyColumn& keys(std::string_view name) const;

  /// The "weight" column; empty if there is none, and every sample weighs 1.
  [[nodiscard]] std::span<const float> sample_weights() const;

  /// Makes room for `size` samples, reusing the memory. Values are unspecified and keys are cleared.
  void reset(std::size_t size);
  /// Copies a sample from a batch of the same schema. Samples must be given in rising order.
  void copy_sample(std::size_t sample, const Batch& source, std::size_t source_sample);

 private:
  struct Storage {
    std::vector<float> dense;
    std::vector<std::int64_t> integers;
    KeyColumn keys;
  };

  [[nodiscard]] std::size_t index_of(std::string_view name, ColumnType type) const;

  Schema schema_;
  std::vector<Storage> columns_;
  std::size_t size_ = 0;
};

}  // namespace troupe
