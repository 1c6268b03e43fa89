#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/descriptor.hpp"
#include "core/hash.hpp"
#include "troupe/data.hpp"

namespace troupe {

/// The most numbers in a sample's dense column, which is 256 MiB.
inline constexpr std::size_t widest_dense_column = std::size_t{1} << 26U;

/// What a reader says of the samples that it has parsed. See DataSource.
struct Reading {
  Notes notes{};
  std::vector<std::string> remarks{};
  std::function<Data(const Notes&)> prepared_for{};
};

/// Bytes that are appended to and then read. Past a limit they go to a temporary file, which the system pages in.
class Spool {
 public:
  explicit Spool(std::size_t most_in_memory) : most_in_memory_(most_in_memory) {}

  void append(std::span<const std::byte> bytes);
  [[nodiscard]] std::uint64_t size() const { return spilled_ + buffer_.size(); }
  std::shared_ptr<const std::byte> finish();

 private:
  void spill();

  std::size_t most_in_memory_;
  std::vector<std::byte> buffer_;
  Descriptor file_;
  std::uint64_t spilled_ = 0;
};

/// Parsed samples, each in one piece so that shuffling costs one seek for each.
class RecordWriter {
 public:
  /// What a sample has in one column. A dense column has all its values or, with keys, only those at these places.
  struct Field {
    std::vector<std::uint64_t> keys{};
    std::vector<float> values{};
  };

  explicit RecordWriter(Schema schema, std::size_t most_in_memory = 256U << 20U);

  Field& operator[](std::size_t column) { return fields_[column]; }
  /// Stores the fields, and clears them.
  void end_sample();
  Data finish(Reading reading = {});

 private:
  Schema schema_;
  std::vector<Field> fields_;
  std::vector<std::byte> record_;
  Spool records_;
  Spool offsets_;
  Hash hash_;
};

}  // namespace troupe
