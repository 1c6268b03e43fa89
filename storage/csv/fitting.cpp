#include "storage/csv/fitting.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "core/threads.hpp"
#include "storage/csv/categories.hpp"
#include "storage/csv/cells.hpp"
#include "storage/csv/dates.hpp"

namespace troupe::csv {
namespace {

constexpr std::size_t most_classes = 100'000;

/// What is left of 0.1 + 0.2 - 0.3: a few units in the last place of a number near 1.
bool is_rounded_zero(double number) {
  const double units = std::ldexp(number, 60);
  return number == 0 ||
         (std::abs(number) < 1e-12 && std::abs(units) > 0.5 && std::abs(units - std::round(units)) < 1e-3);
}

struct Summary {
  Summary(const Values& values, std::span<const std::size_t> rows) {
    double squares = 0;
    for (const std::size_t row : rows) {
      const double number = values.numbers[row];
      has_gaps |= std::isnan(number);
      if (std::isnan(number)) continue;
      const double step = number - mean;
      mean += step / ++count;
      squares += step * (number - mean);
      least = std::min(least, number);
      most = std::max(most, number);
      is_whole = is_whole && number == std::floor(number);
      is_zero = is_zero && is_rounded_zero(number);
      if (some.size() <= few) some.insert(number);
    }
    if (count > 0) deviation = std::sqrt(squares / count);
  }

  /// Whether the numbers differ only by rounding, in doubles or, if they are few, in floats.
  [[nodiscard]] bool has_one_value() const {
    const double tolerance = some.size() <= few ? 2.5e-7 : 1e-13;
    return deviation == 0 || is_zero || (!is_whole && most - least <= tolerance * std::abs(mean));
  }

  static constexpr std::size_t few = 4;
  double count = 0;
  double mean = 0;
  double deviation = 0;
  double least = std::numeric_limits<double>::max();
  double most = std::numeric_limits<double>::lowest();
  bool has_gaps = false;
  bool is_whole = true;
  bool is_zero = true;
  std::set<double> some;
};

/// A cycle can be learnt if the rows go round it, and fall all over it.
void fit_cycles(Feature& feature, const Values& values, std::span<const std::size_t> rows, const Summary& summary) {
  constexpr double day = seconds_in_a_day;
  for (const double cycle : {day, 7 * day, 365.2425 * day}) {
    const double rounds = (summary.most - summary.least) / cycle;
    if (feature.kind == Kind::time ? cycle != day || summary.most > day || rounds < 0.5 : rounds < 1.5) continue;
    std::set<double> twelfths;
    for (const std::size_t row : rows) {
      const double turns = values.numbers[row] / cycle;
      if (!std::isnan(turns)) twelfths.insert(std::floor(12 * (turns - std::floor(turns))));
    }
    if (twelfths.size() >= 4) feature.cycles.push_back(cycle);
  }
}

void fit_numbers(Feature& feature, const Summary& summary, bool standardize) {
  feature.mean = summary.mean;
  if (standardize) feature.offset = summary.mean;
  if (standardize && !summary.has_one_value()) feature.scale = summary.deviation;
}

/// The label's spellings, without those that mean a gap. NA is a class if it recurs among words: North America, sodium.
std::vector<std::string_view> spellings_of_classes(const Values& label) {
  const bool has_words =
      std::ranges::any_of(label.texts, [](std::string_view text) { return !is_missing(text) && !is_number(text); });
  std::vector<std::string_view> spellings;
  for (std::uint32_t i = 0; i < label.texts.size(); ++i) {
    const std::string_view text = label.texts[i];
    if (!is_missing(text) ||
        (has_words && is_word(text, {"na", "n/a", "null"}) && std::ranges::count(label.text_of_row, i) > 1))
      spellings.push_back(text);
  }
  return spellings;
}

}  // namespace

void find_constants(Coding& coding, Table& table, bool standardize) {
  std::vector<std::size_t> all(table.rows.size());
  std::iota(all.begin(), all.end(), 0);
  for (std::size_t i = 0; i < coding.features.size(); ++i) {
    Feature& feature = coding.features[i];
    Values& values = table.features[i];
    if (feature.is_numeric()) {
      // Most columns show at once that they vary.
      if (!(std::abs(values.numbers.front() - values.numbers.back()) <= 1e-6 * (1 + std::abs(values.numbers.front()))))
        continue;
      const Summary summary(values, all);
      if (summary.has_gaps || !summary.has_one_value()) continue;
      feature.mean = standardize || feature.kind != Kind::number ? 0 : summary.mean;
    } else {
      if (values.texts.size() > 1) continue;
      feature.mean = 1;
    }
    feature.kind = Kind::constant;
    values = Values(table.sheet, {}, feature, coding.decimal_mark);
  }
}

void fit_inputs(Coding& coding, const Table& table, std::span<const std::size_t> rows, bool standardize,
                const std::set<std::size_t>& listed) {
  for_each_on_all_cores(coding.features.size(), table.sheet.size(), [&](std::size_t i) {
    Feature& feature = coding.features[i];
    const Values& values = table.features[i];
    if (feature.kind == Kind::words) fit_words(feature, values, rows);
    if (feature.kind == Kind::category)
      fit_categories(feature, values, rows, coding.decimal_mark, listed.contains(feature.position));
    if (!feature.is_numeric()) return;
    const Summary summary(values, rows);
    // Seconds since 1970 are of no use as they are.
    fit_numbers(feature, summary, standardize || feature.kind != Kind::number);
    feature.has_one_value = summary.has_one_value();
    feature.marks_missing = summary.has_gaps && summary.count > 0;
    if (feature.kind != Kind::number && !feature.has_one_value) fit_cycles(feature, values, rows, summary);
  });
}

void fit_label(Coding& coding, const Table& table, std::span<const std::size_t> rows, std::optional<bool> standardize,
               std::optional<bool> is_exact) {
  coding.classes.clear();
  coding.label_spellings.clear();
  coding.standardizes_label.reset();
  if (coding.label.is_numeric()) {
    const Summary summary(*table.label, rows);
    // Probabilities stay as they are, for a logistic loss or a last sigmoid.
    const bool is_well_scaled = summary.least >= 0 && summary.most <= 1 && summary.deviation > 0.01;
    coding.standardizes_label = standardize.value_or(!is_well_scaled);
    return fit_numbers(coding.label, summary, *coding.standardizes_label);
  }
  const std::vector<std::string_view> spellings = spellings_of_classes(*table.label);
  fit_classes(coding, spellings, is_exact.value_or(false));
  if (!is_exact && coding.classes.size() < 2) fit_classes(coding, spellings, true);
  if (!is_exact && coding.classes.size() < spellings.size())
    coding.label_spellings.assign(spellings.begin(), spellings.end());
  if (coding.classes.size() >= 2 && coding.classes.size() <= most_classes) return;
  table.sheet.refuse(fmt::format("the label, {}, has {} classes", table.sheet.column_text(coding.label.position),
                                 coding.classes.size() < 2 ? "fewer than two" : "more than 100,000"));
}

}  // namespace troupe::csv
