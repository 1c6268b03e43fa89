#include "troupe/batch.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/keys.hpp"
#include "core/range.hpp"
#include "core/text.hpp"

namespace troupe {

Batch::Batch(Schema schema, std::size_t size) : schema_(std::move(schema)), columns_(schema_.size()) {
  for (const Column& column : schema_) {
    require(find(column.name) == &column, "batch: two columns are named \"{}\"", column.name);
  }
  if (const Column* weight = find("weight")) {
    require(weight->type == ColumnType::dense && element_count(weight->shape) == 1,
            "batch: the column \"weight\" must hold one float for each sample");
  }
  reset(size);
}

const Column* Batch::find(std::string_view name) const {
  const auto found = std::ranges::find(schema_, name, &Column::name);
  return found == schema_.end() ? nullptr : &*found;
}

std::size_t Batch::index_of(std::string_view name, ColumnType type) const {
  const Column* column = find(name);
  if (column == nullptr) reject("batch: no column \"{}\" in {}", name, to_text(schema_));
  if (column->type != type) reject("batch: the column \"{}\" has another type in {}", name, to_text(schema_));
  return static_cast<std::size_t>(column - schema_.data());
}

std::span<float> Batch::dense(std::string_view name) { return columns_[index_of(name, ColumnType::dense)].dense; }

std::span<const float> Batch::dense(std::string_view name) const {
  return columns_[index_of(name, ColumnType::dense)].dense;
}

std::span<std::int64_t> Batch::integers(std::string_view name) {
  return columns_[index_of(name, ColumnType::integer)].integers;
}

std::span<const std::int64_t> Batch::integers(std::string_view name) const {
  return columns_[index_of(name, ColumnType::integer)].integers;
}

KeyColumn& Batch::keys(std::string_view name) { return columns_[index_of(name, ColumnType::keys)].keys; }

const KeyColumn& Batch::keys(std::string_view name) const { return columns_[index_of(name, ColumnType::keys)].keys; }

std::span<const std::uint64_t> Batch::keys(std::string_view name, std::size_t sample) const {
  const KeyColumn& column = keys(name);
  return Range{column.begin_of(sample), column.end_of(sample)}.of(std::span(column.keys));
}

void Batch::set_keys(std::string_view name, std::size_t sample, std::span<const std::uint64_t> keys,
                     std::span<const float> values) {
  KeyColumn& column = this->keys(name);
  require(sample < size_ && sample >= column.ends.size(),
          "batch: the keys of \"{}\" must be set once for each sample, in rising order", name);
  require(values.empty() || values.size() == keys.size(), "batch: \"{}\" needs one value for each key, or none", name);
  append_keys(column, sample, keys, values);
}

std::span<const float> Batch::sample_weights() const {
  return find("weight") == nullptr ? std::span<const float>() : dense("weight");
}

void Batch::reset(std::size_t size) {
  size_ = size;
  for (std::size_t i = 0; i < schema_.size(); ++i) {
    const std::size_t count = size * element_count(schema_[i].shape);
    columns_[i].dense.resize(schema_[i].type == ColumnType::dense ? count : 0);
    columns_[i].integers.resize(schema_[i].type == ColumnType::integer ? count : 0);
    columns_[i].keys.keys.clear();
    columns_[i].keys.values.clear();
    columns_[i].keys.ends.clear();
  }
}

void Batch::copy_sample(std::size_t sample, const Batch& source, std::size_t source_sample) {
  require(source.schema_ == schema_, "batch: cannot copy a sample from a batch with other columns");
  require(sample < size_ && source_sample < source.size_, "batch: the sample to copy is out of range");
  for (std::size_t i = 0; i < schema_.size(); ++i) {
    const Column& column = schema_[i];
    const std::size_t width = element_count(column.shape);
    const auto copy = [&](const auto& from, auto& to) {
      std::copy_n(from.data() + (source_sample * width), width, to.data() + (sample * width));
    };
    switch (column.type) {
      case ColumnType::dense: copy(source.columns_[i].dense, columns_[i].dense); break;
      case ColumnType::integer: copy(source.columns_[i].integers, columns_[i].integers); break;
      case ColumnType::keys: {
        const KeyColumn& from = source.columns_[i].keys;
        const Range range{from.begin_of(source_sample), from.end_of(source_sample)};
        set_keys(column.name, sample, range.of(std::span(from.keys)), range.of(std::span(from.values)));
      }
    }
  }
}

}  // namespace troupe
