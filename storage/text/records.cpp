// A record is, for each column: a word with the number of keys and two flags, the keys, and the values.

#include "storage/text/records.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "core/check.hpp"
#include "core/text.hpp"
#include "storage/atomic_file.hpp"

namespace troupe {
namespace {

constexpr std::uint32_t has_keys = 1U << 31U;
constexpr std::uint32_t has_values = 1U << 30U;

void check_temporary_file(bool succeeded) {
  if (succeeded) return;
  const std::string cause = system_message(errno);
  throw Error(fmt::format("cannot keep the parsed data in {}: {}; set TMPDIR to a folder with room",
                          std::filesystem::temp_directory_path().string(), cause));
}

template <class Number>
Number number_at(const std::byte* bytes, std::size_t index) {
  Number number{};
  std::memcpy(&number, bytes + (index * sizeof number), sizeof number);
  return number;
}

/// One column of a record.
struct StoredField {
  /// Moves `at` past it.
  explicit StoredField(const std::byte*& at) {
    const auto word = number_at<std::uint32_t>(at, 0);
    count = word & (has_values - 1);
    at += sizeof word;
    if ((word & has_keys) != 0) keys = std::exchange(at, at + (count * sizeof(std::uint64_t)));
    if ((word & has_values) != 0) values = std::exchange(at, at + (count * sizeof(float)));
  }

  [[nodiscard]] float value(std::size_t i) const { return values == nullptr ? 1 : number_at<float>(values, i); }

  void append_to(KeyColumn& column) const {
    if (values != nullptr) column.values.resize(column.keys.size(), 1);
    for (std::size_t i = 0; keys != nullptr && i < count; ++i) column.keys.push_back(number_at<std::uint64_t>(keys, i));
    for (std::size_t i = 0; i < count && (values != nullptr || !column.values.empty()); ++i)
      column.values.push_back(value(i));
    column.ends.push_back(column.keys.size());
  }

  void add_to(float* dense) const {
    for (std::size_t i = 0; i < count; ++i) dense[keys == nullptr ? i : number_at<std::uint64_t>(keys, i)] += value(i);
  }

  std::size_t count = 0;
  const std::byte* keys = nullptr;
  const std::byte* values = nullptr;
};

struct ParsedSamples final : DataSource {
  [[nodiscard]] Schema schema() const override { return columns; }
  [[nodiscard]] std::uint64_t size() const override { return count; }
  [[nodiscard]] std::uint64_t fingerprint() const override { return hash; }
  [[nodiscard]] Notes notes() const override { return reading.notes; }
  [[nodiscard]] std::vector<std::string> remarks() const override { return reading.remarks; }
  [[nodiscard]] Data prepared_for(const Notes& model) const override {
    return reading.prepared_for ? reading.prepared_for(model) : nullptr;
  }

  void read(const Selection& selection, Batch& batch) const override {
    require(batch.size() == selection.indices.size(), "the batch needs one row for each index");
    std::vector<const std::byte*> places;
    for (const std::uint64_t index : selection.indices) {
      require(index < count, "the data has no sample {}", index);
      places.push_back(records.get() + number_at<std::uint64_t>(offsets.get(), index));
      __builtin_prefetch(places.back());
    }
    for (const Column& column : columns) {
      if (column.type == ColumnType::keys) {
        KeyColumn& keys = batch.keys(column.name);
        keys.keys.clear();
        keys.values.clear();
        keys.ends.clear();
        for (const std::byte*& at : places) StoredField(at).append_to(keys);
        continue;
      }
      const std::span<float> dense = batch.dense(column.name);
      const std::size_t width = element_count(column.shape);
      std::ranges::fill(dense, 0.0F);
      for (std::size_t row = 0; row < places.size(); ++row) StoredField(places[row]).add_to(&dense[row * width]);
    }
  }

  Schema columns;
  Reading reading;
  std::uint64_t count = 0;
  std::uint64_t hash = 0;
  std::shared_ptr<const std::byte> records;
  std::shared_ptr<const std::byte> offsets;
};

}  // namespace

void Spool::append(std::span<const std::byte> bytes) {
  constexpr std::size_t bytes_in_a_write = 1U << 20U;
  if (buffer_.size() + bytes.size() > (file_ ? bytes_in_a_write : most_in_memory_)) spill();
  buffer_.insert(buffer_.end(), bytes.begin(), bytes.end());
}

void Spool::spill() {
  if (!file_) {
    std::string name = std::filesystem::temp_directory_path() / "troupe-XXXXXX";
    file_ = Descriptor(mkostemp(name.data(), O_CLOEXEC));
    check_temporary_file(file_ && unlink(name.c_str()) == 0);
  }
  check_temporary_file(write_all(file_, buffer_));
  spilled_ += std::exchange(buffer_, {}).size();
}

std::shared_ptr<const std::byte> Spool::finish() {
  if (!file_) {
    const auto owner = std::make_shared<const std::vector<std::byte>>(std::move(buffer_));
    return {owner, owner->data()};
  }
  spill();
  void* memory = mmap(nullptr, spilled_, PROT_READ, MAP_SHARED, file_.get(), 0);
  check_temporary_file(memory != MAP_FAILED);
  return {static_cast<std::byte*>(memory), [size = spilled_](std::byte* mapped) { munmap(mapped, size); }};
}

RecordWriter::RecordWriter(Schema schema, std::size_t most_in_memory)
    : schema_(Batch(std::move(schema)).schema()),
      fields_(schema_.size()),
      records_(most_in_memory),
      offsets_(most_in_memory / 8) {}

void RecordWriter::end_sample() {
  const auto append = [this](auto values) {
    const std::span bytes = std::as_bytes(values);
    record_.insert(record_.end(), bytes.begin(), bytes.end());
  };
  record_.clear();
  for (Field& field : fields_) {
    const auto count = static_cast<std::uint32_t>(std::max(field.keys.size(), field.values.size()));
    if (std::ranges::all_of(field.values, [](float value) { return value == 1; })) field.values.clear();
    const std::uint32_t word = count | (field.keys.empty() ? 0 : has_keys) | (field.values.empty() ? 0 : has_values);
    append(std::span(&word, 1));
    append(std::span(field.keys));
    append(std::span(field.values));
    field.keys.clear();
    field.values.clear();
  }
  const std::uint64_t offset = records_.size();
  offsets_.append(std::as_bytes(std::span(&offset, 1)));
  records_.append(record_);
  hash_.add(record_);
}

Data RecordWriter::finish(Reading reading) {
  const auto data = std::make_shared<ParsedSamples>();
  data->columns = schema_;
  data->reading = std::move(reading);
  data->count = offsets_.size() / sizeof(std::uint64_t);
  data->hash = hash_.value();
  data->records = records_.finish();
  data->offsets = offsets_.finish();
  return data;
}

}  // namespace troupe
