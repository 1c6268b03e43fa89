#include "storage/scaled_labels.hpp"

#include <algorithm>
#include <cmath>

#include "core/description.hpp"
#include "core/labels.hpp"
#include "storage/data_source.hpp"

namespace troupe {
namespace {

class ScaledLabels final : public DataSource {
 public:
  ScaledLabels(Data data, double mean, double deviation)
      : data_(std::move(data)), given_(data_->schema()), mean_(mean), deviation_(deviation) {}

  [[nodiscard]] Schema schema() const override {
    Schema schema = given_;
    for (Column& column : schema) {
      if (column.name == "target") column = {column.name, ColumnType::dense, column.shape};
    }
    return schema;
  }
  [[nodiscard]] std::uint64_t size() const override { return data_->size(); }
  [[nodiscard]] std::uint64_t fingerprint() const override { return data_->fingerprint(); }
  [[nodiscard]] bool is_local() const override { return data_->is_local(); }
  [[nodiscard]] std::vector<std::string> unreadable() const override { return data_->unreadable(); }
  [[nodiscard]] std::vector<std::string> remarks() const override { return data_->remarks(); }
  [[nodiscard]] Notes notes() const override {
    Notes notes = note_of_scale(mean_, deviation_);
    notes.merge(data_->notes());
    return notes;
  }
  [[nodiscard]] Data prepared_for(const Notes& model) const override {
    const Data prepared = data_->prepared_for(model);
    const Labels saved(model.contains("scale") && !model.contains(new_labels_note) ? model : notes());
    if (!prepared && saved.mean == mean_ && saved.deviation == deviation_) return nullptr;
    return with_scaled_labels(prepared ? prepared : data_, saved.mean, saved.deviation);
  }

  void read(const Selection& selection, Batch& batch) const override {
    // The source's own target may be whole numbers, so it fills a batch of its own.
    Batch given(given_, batch.size());
    data_->read(selection, given);
    for (const Column& column : given_) {
      if (column.name == "target") continue;
      if (column.type == ColumnType::dense)
        std::ranges::copy(given.dense(column.name), batch.dense(column.name).begin());
      if (column.type == ColumnType::integer)
        std::ranges::copy(given.integers(column.name), batch.integers(column.name).begin());
      if (column.type == ColumnType::keys) batch.keys(column.name) = std::move(given.keys(column.name));
    }
    std::ranges::transform(numbers_in(given, "target"), batch.dense("target").begin(),
                           [this](double label) { return static_cast<float>((label - mean_) / deviation_); });
  }

 private:
  Data data_;
  Schema given_;
  double mean_;
  double deviation_;
};

}  // namespace

Data with_scaled_labels(Data data, double mean, double deviation) {
  return std::make_shared<ScaledLabels>(std::move(data), mean, deviation);
}

Data with_learnable_labels(const Data& data, bool always) {
  // Pixels of up to 255 stay as they are.
  constexpr double largest = 255;
  constexpr double smallest = 1e-3;
  std::vector<double> labels = numbers_in(some_samples(*data, 1024), "target");
  std::erase_if(labels, [](double label) { return !std::isfinite(label); });
  const auto count = static_cast<double>(labels.size());
  double mean = 0;
  for (const double label : labels) mean += label / count;
  double variance = 0;
  for (const double label : labels) variance += (label - mean) * (label - mean) / count;
  const double size = std::sqrt((mean * mean) + variance);
  if (!always && size <= largest && (size >= smallest || size == 0)) return data;
  const bool varies = !labels.empty() && std::ranges::min(labels) < std::ranges::max(labels);
  return with_scaled_labels(data, mean, varies ? std::sqrt(variance) : 1);
}

}  // namespace troupe
