#include "storage/csv/kinds.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <unordered_map>

#include "storage/csv/amounts.hpp"
#include "storage/csv/cells.hpp"
#include "storage/csv/dates.hpp"
#include "storage/csv/identifiers.hpp"

namespace troupe::csv {
namespace {

/// So many values can each be learnt as a category, whatever they look like.
constexpr std::size_t few_values = 20;

/// A duration of ISO 8601, such as "PT10M15S", or a number of Fortran, such as "7.8D+02".
bool is_coded_measurement(std::string_view cell) {
  if (cell.size() > 2 && cell[0] == 'P' && cell.find_first_not_of("0123456789.YMWDTHS", 1) == std::string_view::npos)
    return (is_digit(cell[1]) || cell[1] == 'T') && !is_digit(cell.back()) && is_digit(cell[cell.size() - 2]);
  const std::size_t exponent = std::min(cell.find("D+"), cell.find("D-"));
  return exponent != std::string_view::npos && cell.find('.') < exponent && is_number(cell.substr(0, exponent)) &&
         is_number(cell.substr(exponent + 2));
}

/// "120/80", "1h 30m", "<5", "10-20", "4.5 out of 5 stars", "3 days 10:18:00".
bool resembles_measurement(std::string_view cell) {
  if (is_coded_measurement(cell)) return true;
  take(cell, {"<=", ">=", "<", ">", "~", "\u2248", "\u2264", "\u2265", "$"});
  take(cell, {" ", "-"});
  if (cell.empty() || !is_digit(cell[0]) || cell.size() > 24 || std::ranges::any_of(cell, is_capital)) return false;
  const bool is_short = cell.size() <= 16;
  const bool has_time = cell.find(" day") != std::string_view::npos && cell.find(':') != std::string_view::npos;
  std::size_t numbers = 0;
  while (!cell.empty()) {
    if (take_while(cell, is_digit).size() > 3) return false;
    // Addresses and names of files may begin with a number too.
    const std::string_view between = take_while(cell, [](char byte) { return !is_digit(byte); });
    if (between.size() > 1 && between.find_first_of("@_.") == 0) return false;
    ++numbers;
  }
  // A longer text with one number is an address.
  return has_time || (numbers <= 3 && (is_short || numbers > 1));
}

bool has_fraction(std::string_view number) {
  const double value = number_in(number, '.').value_or(number_in(number, ',').value_or(0));
  return value != std::floor(value);
}

/// The cells that have one unit.
struct Unit {
  std::size_t rows = 0;
  bool is_money = false;
  /// "Ward 3" is a name, and "pH 7.2" is a measurement.
  bool is_measure = false;
};

/// Counts a column's cells by what they can be read as.
struct Survey {
  Survey(const Sheet& sheet, std::size_t column) {
    for (std::size_t row = 0; row < sheet.rows(); ++row) {
      const std::optional<std::size_t> decimals = sheet.decimals(row, column);
      if (decimals && some_numbers.size() > few_values && (has_fractions || decimals == 0)) {
        ++numbers;
        continue;
      }
      const std::string_view cell = sheet.cell(row, column);
      if (const auto text = decimals ? texts.end() : texts.find(cell); text != texts.end()) {
        ++text->second;
      } else if (decimals || is_number(cell)) {
        ++numbers;
        if (some_numbers.size() <= few_values) some_numbers.insert(cell);
        has_fractions = has_fractions || (decimals != 0 && has_fraction(cell));
      } else if (!is_gap(cell)) {
        ++texts[cell];
      } else {
        has_words_for_gaps = has_words_for_gaps || !is_missing(cell);
      }
    }
    known = numbers;
    for (const auto& [text, count] : texts) add(text, count);
    std::erase_if(units, [](const auto& each) { return !each.second.is_measure; });
    const auto commonest = std::ranges::max_element(units, {}, [](const auto& each) { return each.second.rows; });
    // A few cells such as "3+" or "12o" among plain numbers are no unit.
    if (commonest == units.end() || (!commonest->second.is_money && commonest->second.rows * 2 < numbers)) return;
    unit = commonest->first;
    numbers += commonest->second.rows;
  }

  void add(std::string_view text, std::size_t count) {
    known += count;
    if (is_date(text)) {
      dates += count;
    } else if (time_in(text)) {
      times += count;
    } else if (const std::optional<Amount> amount = amount_in(text)) {
      Unit& its = units[amount->unit()];
      const std::string_view prefix = amount->prefix;
      const bool is_currency_code = prefix.size() == 3 && std::ranges::all_of(prefix, is_capital);
      its.rows += count;
      its.is_money = amount->is_money() || amount->unit().empty();
      its.is_measure |= prefix.empty() || amount->is_money() || is_currency_code || has_fraction(amount->digits);
    }
  }

  /// The rows whose cell is no number and passes the test.
  template <class Test>
  [[nodiscard]] std::size_t rows_with(Test test) const {
    std::size_t sum = 0;
    for (const auto& [text, count] : texts) sum += test(text) ? count : 0;
    return sum;
  }

  [[nodiscard]] bool has_usual_unit(std::string_view text) const {
    const std::optional<Amount> amount = amount_in(text);
    return amount && amount->unit() == unit;
  }

  /// Dates of an unknown form, or numbers with several units.
  [[nodiscard]] bool has_unreadable_measurements() const {
    std::size_t with_units = 0;
    for (const auto& [name, each] : units) with_units += each.rows;
    const std::size_t others = rows_with([](std::string_view text) {
      return is_date(text) || time_in(text) || resembles_date(text) || resembles_measurement(text);
    });
    // Seats and flats have a letter each, and streets a name.
    return std::max(units.size() <= 5 ? with_units : 0, others) * 5 >= rows_with([](auto) { return true; }) * 4;
  }

  std::size_t known = 0;
  /// Plain, or with `unit`.
  std::size_t numbers = 0;
  std::size_t dates = 0;
  std::size_t times = 0;
  std::string unit;
  bool has_fractions = false;
  bool has_words_for_gaps = false;
  /// Up to one more than `few_values` of the plain numbers.
  std::set<std::string_view> some_numbers;
  /// The rows of each text that is no plain number.
  std::unordered_map<std::string_view, std::size_t> texts;
  std::map<std::string, Unit> units;
};

/// Settles a column in which some cells are not numbers. Reading it as numbers refuses the first of those.
bool is_meant_as_numbers(const Sheet& sheet, std::size_t column, const Survey& survey) {
  const std::size_t strays = survey.known - survey.numbers;
  const auto stray_texts = static_cast<std::size_t>(std::ranges::count_if(
      survey.texts, [&](const auto& each) { return survey.numbers == 0 || !survey.has_usual_unit(each.first); }));
  const bool is_mostly_numbers = survey.numbers >= strays;
  // Counts that end in "3+" or "more" are grades. A word that comes once is a slip.
  if (survey.some_numbers.size() + survey.texts.size() <= few_values)
    return is_mostly_numbers && strays < 3 * stray_texts;
  if (!survey.has_fractions && may_be_named_as_code(sheet.name(column))) return false;
  if (survey.has_unreadable_measurements()) {
    if (is_mostly_numbers) return true;
    std::size_t row = 0;
    while (!survey.texts.contains(sheet.cell(row, column))) ++row;
    sheet.refuse(row, column,
                 "is in a column of dates or measurements that cannot all be read; give them one unit, such as seconds "
                 "for durations, or the form "
                 "2024-01-21, or list the column in `ignore` or `categories`");
  }
  if (stray_texts <= 5) return survey.numbers > 0;
  const std::size_t codes = survey.rows_with([](std::string_view text) { return std::ranges::any_of(text, is_digit); });
  return is_mostly_numbers &&
         (survey.has_fractions || !survey.unit.empty() || (codes * 2 < strays && strays * 10 < survey.known));
}

}  // namespace

std::optional<Unused> choose_kind(const Sheet& sheet, Feature& feature) {
  const std::size_t column = feature.position;
  const Survey survey(sheet, column);
  if (survey.known == 0 && !survey.has_words_for_gaps) return Unused::blank;
  // "SKU 107" is no sum of money.
  const bool is_code = !survey.has_fractions &&
                       (survey.unit.empty() ? is_named_as_code : may_be_named_as_code)(feature.name) &&
                       !(survey.units.contains(survey.unit) && survey.units.at(survey.unit).is_money);
  if (survey.known > 0 && std::max(survey.dates, survey.times) * 5 >= survey.known * 4) {
    feature.kind = survey.dates > survey.times ? Kind::date : Kind::time;
    return std::nullopt;
  }
  if (survey.known > 0 && !is_code && (survey.numbers == survey.known || is_meant_as_numbers(sheet, column, survey))) {
    feature.unit = survey.unit;
    return survey.texts.empty() && numbers_its_rows(sheet, column) ? std::optional(Unused::index) : std::nullopt;
  }
  feature.kind = Kind::category;
  return names_its_rows(sheet, column) ? std::optional(Unused::identifier) : std::nullopt;
}

std::string unit_of(const Sheet& sheet, std::size_t column) { return Survey(sheet, column).unit; }

bool is_free_text(const Sheet& sheet, std::size_t column) {
  std::size_t spaces = 0;
  for (std::size_t row = 0; row < sheet.rows(); ++row) spaces += std::ranges::count(sheet.cell(row, column), ' ');
  return spaces >= 3 * sheet.rows();
}

}  // namespace troupe::csv
