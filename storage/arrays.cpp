#include "storage/arrays.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/check.hpp"
#include "core/description.hpp"
#include "core/hash.hpp"
#include "core/overloaded.hpp"
#include "core/text.hpp"
#include "core/vector_math.hpp"

namespace troupe {
namespace {

std::size_t value_count(const Array& array) {
  return std::visit([](const auto& values) { return values.size(); }, array.values);
}

std::size_t sample_count(const Array& array) { return value_count(array) / element_count(array.shape); }

TROUPE_VECTORIZED void scale_bytes(const std::uint8_t* bytes, float divisor, std::span<float> values) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = static_cast<float>(bytes[i]) / divisor;
}

class Arrays final : public DataSource {
 public:
  explicit Arrays(std::map<std::string, Array> columns, Notes notes = {})
      : columns_(std::move(columns)), notes_(std::move(notes)) {
    require(!columns_.empty(), "arrays: there are no columns");
    const std::string& first = columns_.begin()->first;
    for (const auto& [name, array] : columns_) {
      const std::size_t width = element_count(array.shape);
      require(width > 0 && value_count(array) % width == 0,
              "arrays: the {} values of \"{}\" are not whole samples of {}", value_count(array), name,
              to_text(array.shape));
      if (name == first) size_ = sample_count(array);
      require(sample_count(array) == size_, "arrays: \"{}\" has {} samples of shape {}, but \"{}\" has {}", name,
              sample_count(array), to_text(array.shape), first, size_);
    }
  }

  [[nodiscard]] Schema schema() const override {
    Schema schema;
    for (const auto& [name, array] : columns_) {
      const bool dense = std::holds_alternative<std::vector<float>>(array.values) ||
                         std::holds_alternative<std::vector<std::uint8_t>>(array.values);
      schema.push_back({name, dense ? ColumnType::dense : ColumnType::integer, array.shape});
    }
    return schema;
  }

  [[nodiscard]] std::uint64_t size() const override { return size_; }
  [[nodiscard]] Notes notes() const override { return notes_; }

  void read(const Selection& selection, Batch& batch) const override {
    require(batch.size() == selection.indices.size(), "arrays: the batch needs one row for each index");
    for (const std::uint64_t index : selection.indices) require(index < size_, "arrays: there is no sample {}", index);
    for (const auto& [name, array] : columns_) read_column(name, array, selection.indices, batch);
  }

  [[nodiscard]] std::uint64_t fingerprint() const override {
    Hash hash;
    for (const auto& [name, array] : columns_) {
      std::visit([&](const auto& values) { hash.add(values); }, array.values);
      hash.add(std::array{array.byte_divisor});
    }
    return hash.value();
  }

 private:
  static void read_column(const std::string& name, const Array& array, std::span<const std::uint64_t> indices,
                          Batch& batch) {
    const std::size_t width = element_count(array.shape);
    const auto gather = [&](const auto& values, auto column) {
      for (std::size_t row = 0; row < indices.size(); ++row) {
        std::copy_n(values.data() + (indices[row] * width), width, column.data() + (row * width));
      }
    };
    const auto gather_bytes = [&](const std::vector<std::uint8_t>& bytes) {
      const std::span<float> column = batch.dense(name);
      for (std::size_t row = 0; row < indices.size(); ++row) {
        // Shuffled samples are far apart, so the processor cannot guess the next one.
        const std::uint8_t* next = bytes.data() + (indices[std::min(row + 2, indices.size() - 1)] * width);
        for (std::size_t i = 0; i < std::min<std::size_t>(width, 1024); i += 64) __builtin_prefetch(next + i);
        scale_bytes(bytes.data() + (indices[row] * width), array.byte_divisor, column.subspan(row * width, width));
      }
    };
    std::visit(Overloaded{gather_bytes, [&](const std::vector<float>& floats) { gather(floats, batch.dense(name)); },
                          [&](const auto& integers) { gather(integers, batch.integers(name)); }},
               array.values);
  }

  std::map<std::string, Array> columns_;
  Notes notes_;
  std::uint64_t size_ = 0;
};

Array read_finite(ArrayReader read, const std::filesystem::path& path, ArrayRole role) {
  Array array = read(path, role);
  const auto* floats = std::get_if<std::vector<float>>(&array.values);
  if (floats == nullptr || all_finite(*floats)) return array;
  const auto bad = std::ranges::find_if_not(*floats, [](float value) { return std::isfinite(value); });
  const auto index = static_cast<std::size_t>(bad - floats->begin());
  const std::size_t width = element_count(array.shape);
  reject("{}: number {} of sample {}, counted from 0, is {}", path.string(), index % width, index / width,
         std::isnan(*bad) ? "NaN" : "infinite, or too large for float32");
}

}  // namespace

Data arrays(std::map<std::string, Array> columns) { return std::make_shared<Arrays>(std::move(columns)); }

Data arrays(Array inputs, Array targets) {
  std::map<std::string, Array> columns;
  columns["input"] = std::move(inputs);
  columns["target"] = std::move(targets);
  return arrays(std::move(columns));
}

Data read_array_files(std::string_view format, ArrayReader read,
                      const std::map<std::string, std::filesystem::path>& inputs, const std::filesystem::path& labels) {
  require(!inputs.empty(), "{}: there are no inputs", format);
  const std::string first = inputs.begin()->second;
  std::map<std::string, Array> columns;
  for (const auto& [name, file] : inputs) {
    require(name != "target" || labels.empty(), "{}: an input cannot be named \"target\"", file.string());
    const std::size_t own =
        sample_count(columns[inputs.size() == 1 ? "input" : name] = read_finite(read, file, ArrayRole::inputs));
    const std::size_t before = sample_count(columns.begin()->second);
    require(own == before, "{} has {}, but {} has {}", first, counted(before, "sample"), file.string(), own);
  }
  if (!labels.empty()) {
    const std::size_t samples = sample_count(columns.begin()->second);
    const std::size_t labelled = sample_count(columns["target"] = read_finite(read, labels, ArrayRole::labels));
    require(samples == labelled, "{} has {}, but {} has {}", first, counted(samples, "sample"), labels.string(),
            counted(labelled, "label"));
  }
  return std::make_shared<Arrays>(std::move(columns), Notes{{data_note, fmt::format(R"({{"format":"{}"}})", format)}});
}

}  // namespace troupe
