#include "storage/csv/samples.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "core/hash.hpp"
#include "core/range.hpp"
#include "core/text.hpp"
#include "core/threads.hpp"
#include "storage/csv/categories.hpp"
#include "storage/csv/cells.hpp"

namespace troupe::csv {
namespace {

constexpr float unknown = std::numeric_limits<float>::quiet_NaN();

/// The floats that a sample keeps for the feature.
std::size_t stored_width(const Feature& feature) {
  if (feature.kind == Kind::constant || feature.kind == Kind::words) return 0;
  return 1 + feature.cycles.size();
}

/// Turns one column's values into what the samples keep.
class Coder {
 public:
  Coder(const Table& table, const Values& values, const Feature& feature, const Coding& coding)
      : table_(table), values_(values), feature_(feature) {
    if (feature.kind != Kind::category) return;
    const CategoryFinder finder(feature, coding.decimal_mark, coding.version > 1);
    for (const std::string_view text : values.texts) {
      std::optional<std::size_t> category = finder.find(text);
      if (!category && feature.rare_rows > 0 && !is_missing(text)) category = feature.categories.size();
      categories_.push_back(category ? static_cast<float>(*category) : unknown);
    }
  }

  [[nodiscard]] std::size_t width() const { return stored_width(feature_); }

  /// Writes the category's number, or the scaled number and how far it is round each cycle, or else `unknown`.
  void store(std::size_t row, float* stored) const {
    if (feature_.kind == Kind::category) {
      *stored = categories_[values_.text_of_row[row]];
      return;
    }
    const double found = values_.numbers[row];
    const double number = feature_.has_one_value && !std::isnan(found) ? feature_.mean : found;
    const double scaled = (number - feature_.offset) / feature_.scale;
    if (std::abs(scaled) > std::numeric_limits<float>::max())
      table_.sheet.refuse(table_.rows[row], feature_.position, "is too large");
    *stored = static_cast<float>(scaled);
    for (const double cycle : feature_.cycles) *++stored = static_cast<float>(std::fmod(number, cycle) / cycle);
  }

  /// Names the first of those rows whose category the model does not know.
  [[nodiscard]] std::optional<std::string> remark(std::span<const std::size_t> rows) const {
    if (feature_.kind != Kind::category) return std::nullopt;
    const auto is_new = [&](std::size_t row) {
      const std::uint32_t text = values_.text_of_row[row];
      return std::isnan(categories_[text]) && !is_missing(values_.texts[text]);
    };
    const auto first = std::ranges::find_if(rows, is_new);
    if (first == rows.end()) return std::nullopt;
    return fmt::format("{} is not a category of the training rows, so the column is passed over in {}",
                       table_.sheet.cell_text(table_.rows[*first], feature_.position),
                       counted(std::ranges::count_if(rows, is_new), "such row"));
  }

 private:
  const Table& table_;
  const Values& values_;
  const Feature& feature_;
  std::vector<float> categories_;
};

/// An unknown category gets the training rows' mean, as a missing number does.
void write_category(const Feature& feature, float category, std::span<float> inputs) {
  if (!std::isnan(category)) {
    inputs[static_cast<std::size_t>(category)] = 1;
    return;
  }
  std::uint64_t all = feature.rare_rows;
  for (const Category& each : feature.categories) all += each.rows;
  for (std::size_t i = 0; all > 0 && i < feature.width(); ++i) {
    const std::uint64_t rows = i < feature.categories.size() ? feature.categories[i].rows : feature.rare_rows;
    inputs[i] = static_cast<float>(rows) / static_cast<float>(all);
  }
}

void write_number(const Feature& feature, const float* stored, std::span<float> inputs) {
  if (std::isnan(*stored)) {
    inputs[0] = static_cast<float>((feature.mean - feature.offset) / feature.scale);
    if (feature.marks_missing) inputs[feature.width() - 1] = 1;
    return;
  }
  inputs[0] = *stored;
  for (std::size_t i = 1; i <= feature.cycles.size(); ++i) {
    inputs[(2 * i) - 1] = std::sin(2 * std::numbers::pi_v<float> * stored[i]);
    inputs[2 * i] = std::cos(2 * std::numbers::pi_v<float> * stored[i]);
  }
}

class Samples final : public DataSource {
 public:
  Samples(const Table& table, std::span<const std::size_t> rows, const Coding& coding, Origin origin)
      : coding_(coding), origin_(std::move(origin)), size_(rows.size()), has_label_(table.label.has_value()) {
    for (const Feature& feature : coding.features) stride_ += stored_width(feature);
    values_.resize(size_ * stride_);
    std::vector<Coder> coders;
    for (std::size_t i = 0; i < coding.features.size(); ++i) {
      if (stored_width(coding.features[i]) == 0) continue;
      const Coder& coder = coders.emplace_back(table, table.features[i], coding.features[i], coding);
      if (const auto remark = coder.remark(rows)) origin_.remarks.push_back(*remark);
    }
    const std::size_t parts = (size_ / 1024) + 1;
    for_each_on_all_cores(parts, values_.size(), [&](std::size_t part) {
      const Range own = Range{0, size_}.part(part, parts);
      std::size_t first = 0;
      for (const Coder& coder : coders) {
        for (std::size_t row = own.begin; row < own.end; ++row)
          coder.store(rows[row], &values_[(row * stride_) + first]);
        first += coder.width();
      }
    });
    store_words(table, rows);
    if (has_label_) store_targets(table, rows);
  }

  [[nodiscard]] Schema schema() const override {
    Schema schema = {{"input", ColumnType::dense, {coding_.width()}}};
    const ColumnType type = coding_.label.is_numeric() ? ColumnType::dense : ColumnType::integer;
    if (has_label_) schema.push_back({"target", type, {}, coding_.classes.size()});
    return schema;
  }
  [[nodiscard]] std::uint64_t size() const override { return size_; }
  [[nodiscard]] std::uint64_t fingerprint() const override {
    Hash hash;
    hash.add(values_).add(targets_);
    for (const std::vector<std::uint32_t>& words : words_) hash.add(words);
    return hash.value();
  }
  [[nodiscard]] Notes notes() const override { return origin_.notes; }
  [[nodiscard]] std::vector<std::string> remarks() const override { return origin_.remarks; }
  [[nodiscard]] Data prepared_for(const Notes& model) const override {
    return origin_.prepare ? origin_.prepare(model) : nullptr;
  }

  void read(const Selection& selection, Batch& batch) const override {
    std::span<float> inputs = batch.dense("input");
    std::ranges::fill(inputs, 0.0F);
    for (const std::uint64_t index : selection.indices) {
      if (!words_.empty()) {
        for (const std::uint32_t input : words_[index]) inputs[input] = 1;
      }
      const float* stored = values_.data() + (index * stride_);
      for (const Feature& feature : coding_.features) {
        if (feature.is_numeric()) write_number(feature, stored, inputs);
        if (feature.kind == Kind::category) write_category(feature, *stored, inputs);
        if (feature.kind == Kind::constant) inputs[0] = static_cast<float>(feature.mean);
        stored += stored_width(feature);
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
  void store_words(const Table& table, std::span<const std::size_t> rows) {
    std::size_t first = 0;
    for (std::size_t i = 0; i < coding_.features.size(); first += coding_.features[i++].width()) {
      const Feature& feature = coding_.features[i];
      if (feature.kind != Kind::words) continue;
      std::unordered_map<std::string_view, std::size_t> known;
      for (std::size_t word = 0; word < feature.categories.size(); ++word) known[feature.categories[word].key] = word;
      const Values& values = table.features[i];
      words_.resize(size_);
      for (std::size_t row = 0; row < size_; ++row) {
        for (const std::string& word : words_in(values.texts[values.text_of_row[rows[row]]])) {
          const std::size_t input = known.contains(word) ? known[word] : feature.categories.size();
          if (input < feature.width()) words_[row].push_back(static_cast<std::uint32_t>(first + input));
        }
      }
    }
  }

  void store_targets(const Table& table, std::span<const std::size_t> rows) {
    const Coder coder(table, *table.label, coding_.label, coding_);
    for (const std::size_t row : rows) {
      coder.store(row, &targets_.emplace_back());
      if (!std::isnan(targets_.back())) continue;
      const std::size_t column = coding_.label.position;
      const bool is_absent = coding_.label.is_numeric() || is_missing(table.sheet.cell(table.rows[row], column));
      table.sheet.refuse(table.rows[row], column,
                         is_absent ? "means that the label is missing" : "is not a class of the training data");
    }
  }

  Coding coding_;
  Origin origin_;
  std::size_t size_;
  bool has_label_;
  std::size_t stride_ = 0;
  std::vector<float> values_;
  /// For each sample, the inputs that its words set. Empty without free text.
  std::vector<std::vector<std::uint32_t>> words_;
  std::vector<float> targets_;
};

}  // namespace

Data samples_of(const Table& table, std::span<const std::size_t> rows, const Coding& coding, Origin origin) {
  return std::make_shared<Samples>(table, rows, coding, std::move(origin));
}

}  // namespace troupe::csv
