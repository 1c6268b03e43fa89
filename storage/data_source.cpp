#include "storage/data_source.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/hash.hpp"

namespace troupe {
namespace {

class LocalData final : public DataSource {
 public:
  explicit LocalData(Data data) : data_(std::move(data)) {}

  [[nodiscard]] Schema schema() const override { return data_->schema(); }
  [[nodiscard]] std::uint64_t size() const override { return data_->size(); }
  void read(const Selection& selection, Batch& batch) const override { data_->read(selection, batch); }
  [[nodiscard]] std::uint64_t fingerprint() const override { return data_->fingerprint(); }
  [[nodiscard]] bool is_local() const override { return true; }
  [[nodiscard]] std::vector<std::string> unreadable() const override { return data_->unreadable(); }
  [[nodiscard]] std::vector<std::string> remarks() const override { return data_->remarks(); }
  [[nodiscard]] Notes notes() const override { return data_->notes(); }
  [[nodiscard]] Data prepared_for(const Notes& model) const override {
    const Data prepared = data_->prepared_for(model);
    return prepared ? local(prepared) : nullptr;
  }

 private:
  Data data_;
};

constexpr std::uint64_t hashed_at_once = 64;

/// Those from `first` on, of `count` samples that lie at even distances.
Batch spaced_samples(const DataSource& data, std::uint64_t count, std::uint64_t first, std::uint64_t most) {
  std::vector<std::uint64_t> indices(std::min(most, count - first));
  for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = (first + i) * (data.size() / count);
  Batch batch(data.schema(), indices.size());
  if (!indices.empty()) data.read({.indices = indices}, batch);
  return batch;
}

std::uint64_t hash_of_samples(const DataSource& data, std::uint64_t most) {
  const std::uint64_t count = std::min(data.size(), most);
  if (count == 0) return 0;
  Hash hash;
  for (std::uint64_t first = 0; first < count; first += hashed_at_once) {
    Batch batch = spaced_samples(data, count, first, hashed_at_once);
    for (const Column& column : batch.schema()) {
      if (column.type == ColumnType::dense) hash.add(batch.dense(column.name));
      if (column.type == ColumnType::integer) hash.add(batch.integers(column.name));
      if (column.type != ColumnType::keys) continue;
      for (std::size_t row = 0; row < batch.size(); ++row) hash.add(batch.keys(column.name, row));
      hash.add(batch.keys(column.name).values);
    }
  }
  return hash.value();
}

}  // namespace

Batch some_samples(const DataSource& data, std::uint64_t most) {
  return spaced_samples(data, std::min(data.size(), most), 0, most);
}

std::vector<double> numbers_in(const Batch& batch, const std::string& column) {
  std::vector<double> numbers;
  const auto take = [&](const auto& values) {
    for (const auto value : values) numbers.push_back(static_cast<double>(value));
  };
  const Column* found = batch.find(column);
  found != nullptr && found->type == ColumnType::integer ? take(batch.integers(column)) : take(batch.dense(column));
  return numbers;
}

std::uint64_t fingerprint_of_0_1(const DataSource& data) { return hash_of_samples(data, hashed_at_once); }

std::uint64_t DataSource::fingerprint() const {
  constexpr std::uint64_t most_samples = 1U << 20U;
  constexpr std::uint64_t most_numbers = 1U << 28U;
  std::uint64_t numbers = 1;
  for (const Column& column : schema()) numbers += element_count(column.shape);
  return hash_of_samples(*this, std::clamp(most_numbers / numbers, hashed_at_once, most_samples));
}

Data episodes(std::uint64_t count) {
  struct Episodes final : DataSource {
    explicit Episodes(std::uint64_t given) : count(given) {}
    [[nodiscard]] Schema schema() const override { return {}; }
    [[nodiscard]] std::uint64_t size() const override { return count; }
    void read(const Selection& /*selection*/, Batch& /*batch*/) const override {}
    std::uint64_t count;
  };
  return std::make_shared<Episodes>(count);
}

Data local(Data data) {
  require(data != nullptr, "local: there is no data");
  return data->is_local() ? data : std::make_shared<LocalData>(std::move(data));
}

}  // namespace troupe
