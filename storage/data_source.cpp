#include <algorithm>

#include "core/check.hpp"
#include "core/hash.hpp"
#include "troupe/data.hpp"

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

}  // namespace

std::uint64_t DataSource::fingerprint() const {
  std::vector<std::uint64_t> indices(std::min<std::uint64_t>(size(), 64));
  if (indices.empty()) return 0;
  for (std::size_t i = 0; i < indices.size(); ++i) indices[i] = i * (size() / indices.size());
  Batch batch(schema(), indices.size());
  read({.indices = indices}, batch);

  Hash hash;
  for (const Column& column : batch.schema()) {
    if (column.type == ColumnType::dense) hash.add(batch.dense(column.name));
    if (column.type == ColumnType::integer) hash.add(batch.integers(column.name));
    if (column.type != ColumnType::keys) continue;
    for (std::size_t row = 0; row < batch.size(); ++row) hash.add(batch.keys(column.name, row));
    hash.add(batch.keys(column.name).values);
  }
  return hash.value();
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
