#include "storage/csv/fitting.hpp"

#include <fmt/format.h>

#include <cmath>
#include <map>
#include <unordered_set>

#include "storage/csv/cells.hpp"
#include "storage/csv/samples.hpp"

namespace troupe::csv {
namespace {

constexpr std::size_t most_categories = 1000;
constexpr std::size_t most_classes = 100'000;

void fit_numbers(Feature& feature, const Sheet& sheet, std::span<const std::size_t> rows, char decimal_mark,
                 bool standardize) {
  double count = 0;
  double squares = 0;
  for (const std::size_t row : rows) {
    const double number = number_at(sheet, row, feature.position, decimal_mark);
    if (std::isnan(number)) continue;
    const double step = number - feature.mean;
    feature.mean += step / ++count;
    squares += step * (number - feature.mean);
  }
  for (std::size_t row = 0; row < sheet.rows(); ++row)
    feature.marks_missing |= is_missing(sheet.cell(row, feature.position));
  if (!standardize) return;
  feature.offset = feature.mean;
  if (squares / count > 0) feature.scale = std::sqrt(squares / count);
}

/// Numbers come in their order, before words in theirs. Returns how each is first spelled.
std::vector<std::string> fit_categories(Feature& feature, const Sheet& sheet, char decimal_mark, bool is_label) {
  std::map<std::pair<double, std::string>, std::string_view> spellings;
  std::unordered_set<std::string_view> seen;
  for (std::size_t row = 0; row < sheet.rows(); ++row) {
    const std::string_view cell = sheet.cell(row, feature.position);
    if (!seen.insert(cell).second || (is_label && is_missing(cell))) continue;
    spellings.try_emplace({number_in(cell, decimal_mark).value_or(INFINITY), category_of(cell, decimal_mark)}, cell);
    if (spellings.size() <= (is_label ? most_classes : most_categories)) continue;
    sheet.refuse(fmt::format("{} has more than {}", sheet.column_text(feature.position),
                             is_label ? "100,000 classes" : "1,000 categories; to leave it out, list it in `ignore`"));
  }
  std::vector<std::string> names;
  for (const auto& [key, spelling] : spellings) {
    feature.categories.push_back(key.second);
    names.emplace_back(spelling);
  }
  return names;
}

}  // namespace

void fit(Coding& coding, const Sheet& sheet, std::span<const std::size_t> rows, const CsvOptions& options) {
  for (Feature& feature : coding.features) {
    if (feature.is_numeric()) {
      fit_numbers(feature, sheet, rows, coding.decimal_mark, options.standardize);
    } else {
      fit_categories(feature, sheet, coding.decimal_mark, false);
    }
  }
  if (options.regression)
    return fit_numbers(coding.label, sheet, rows, coding.decimal_mark, options.standardize_label.value_or(false));
  coding.classes = fit_categories(coding.label, sheet, coding.decimal_mark, true);
  if (coding.classes.size() < 2)
    sheet.refuse(fmt::format("the label, {}, has fewer than two classes", sheet.column_text(coding.label.position)));
}

}  // namespace troupe::csv
