#include "storage/csv/samples.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "core/hash.hpp"
#include "storage/csv/cells.hpp"

namespace troupe::csv {
namespace {

constexpr float unknown = std::numeric_limits<float>::quiet_NaN();

/// For each row, its scaled number or its category's number, or else `unknown`.
std::vector<float> values_of(const Sheet& sheet, std::span<const std::size_t> rows, const Feature& feature,
                             char decimal_mark) {
  std::unordered_map<std::string_view, float> by_category;
  for (std::size_t i = 0; i < feature.categories.size(); ++i)
    by_category[feature.categories[i]] = static_cast<float>(i);
  std::unordered_map<std::string_view, float> by_spelling;
  std::vector<float> values;
  values.reserve(rows.size());
  for (const std::size_t row : rows) {
    if (feature.is_numeric()) {
      const double scaled = (number_at(sheet, row, feature.position, decimal_mark) - feature.offset) / feature.scale;
      if (std::abs(scaled) > std::numeric_limits<float>::max()) sheet.refuse(row, feature.position, "is too large");
      values.push_back(static_cast<float>(scaled));
      continue;
    }
    const auto [spelling, is_new] = by_spelling.try_emplace(sheet.cell(row, feature.position), unknown);
    if (is_new) {
      const auto found = by_category.find(category_of(spelling->first, decimal_mark));
      if (found != by_category.end()) spelling->second = found->second;
    }
    values.push_back(spelling->second);
  }
  return values;
}

void write_inputs(const Feature& feature, float value, std::span<float> inputs) {
  const bool is_known = !std::isnan(value);
  if (!feature.is_numeric()) {
    if (is_known) inputs[static_cast<std::size_t>(value)] = 1;
    return;
  }
  inputs[0] = is_known ? value : static_cast<float>((feature.mean - feature.offset) / feature.scale);
  if (feature.marks_missing) inputs[1] = is_known ? 0 : 1;
}

class Samples final : public DataSource {
 public:
  Samples(const Sheet& sheet, std::span<const std::size_t> rows, const Coding& coding, Notes notes, bool has_label)
      : coding_(coding), notes_(std::move(notes)), size_(rows.size()), has_label_(has_label) {
    values_.resize(size_ * coding.features.size());
    for (std::size_t i = 0; i < coding.features.size(); ++i) {
      const std::vector<float> column = values_of(sheet, rows, coding.features[i], coding.decimal_mark);
      for (std::size_t row = 0; row < size_; ++row) values_[(row * coding.features.size()) + i] = column[row];
    }
    if (!has_label) return;
    targets_ = values_of(sheet, rows, coding.label, coding.decimal_mark);
    const auto first_unknown = std::ranges::find_if(targets_, [](float target) { return std::isnan(target); });
    if (first_unknown == targets_.end()) return;
    const std::size_t row = rows[first_unknown - targets_.begin()];
    sheet.refuse(row, coding.label.position,
                 is_missing(sheet.cell(row, coding.label.position)) ? "means that the label is missing"
                                                                    : "is not a class of the training data");
  }

  [[nodiscard]] Schema schema() const override {
    Schema schema = {{"input", ColumnType::dense, {coding_.width()}}};
    const ColumnType type = coding_.label.is_numeric() ? ColumnType::dense : ColumnType::integer;
    if (has_label_) schema.push_back({"target", type, {}, coding_.classes.size()});
    return schema;
  }
  [[nodiscard]] std::uint64_t size() const override { return size_; }
  [[nodiscard]] std::uint64_t fingerprint() const override { return Hash().add(values_).add(targets_).value(); }
  [[nodiscard]] Notes notes() const override { return notes_; }

  void read(const Selection& selection, Batch& batch) const override {
    std::span<float> inputs = batch.dense("input");
    std::ranges::fill(inputs, 0.0F);
    for (const std::uint64_t index : selection.indices) {
      const float* value = &values_[index * coding_.features.size()];
      for (const Feature& feature : coding_.features) {
        write_inputs(feature, *value++, inputs);
        inputs = inputs.subspan(feature.width());
      }
    }
    if (!has_label_) return;
    const auto copy_targets = [&]<class Number>(std::span<Number> targets) {
      std::ranges::transform(selection.indices, targets.begin(),
                             [&](std::uint64_t index) { return static_cast<Number>(targets_[index]); });
    };
    if (coding_.label.is_numeric()) return copy_targets(batch.dense("target"));
    copy_targets(batch.integers("target"));
  }

 private:
  Coding coding_;
  Notes notes_;
  std::size_t size_;
  bool has_label_;
  std::vector<float> values_;
  std::vector<float> targets_;
};

}  // namespace

double number_at(const Sheet& sheet, std::size_t row, std::size_t column, char decimal_mark) {
  const std::string_view cell = sheet.cell(row, column);
  const std::optional<double> number = number_in(cell, decimal_mark);
  if (number && std::abs(*number) <= std::numeric_limits<float>::max()) return *number;
  if (is_missing(cell)) return unknown;
  if (number) sheet.refuse(row, column, "is too large");
  if (number_in(cell, decimal_mark == '.' ? ',' : '.'))
    sheet.refuse(row, column, fmt::format("is not a number, since this file's decimal mark is '{}'", decimal_mark));
  sheet.refuse(row, column,
               looks_numeric(cell) ? "is not a plain, finite number"
                                   : "is not a number; if this column holds categories, list it in `categories`");
}

std::string category_of(std::string_view cell, char decimal_mark) {
  if (is_missing(cell)) return "";
  // Longer numbers are identifiers, which a double would round together.
  const std::optional<double> number = cell.size() < 16 ? number_in(cell, decimal_mark) : std::nullopt;
  return number ? fmt::to_string(*number + 0.0) : folded(cell);
}

Data samples_of(const Sheet& sheet, std::span<const std::size_t> rows, const Coding& coding, const Notes& notes,
                bool has_label) {
  return std::make_shared<Samples>(sheet, rows, coding, notes, has_label);
}

}  // namespace troupe::csv
