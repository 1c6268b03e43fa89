#include "storage/csv/identifiers.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "storage/csv/cells.hpp"

namespace troupe::csv {
namespace {

/// In fewer rows, values may well all differ by chance.
constexpr std::size_t enough_rows = 20;

/// "PassengerId" and "passenger_id" both give "passenger" and "id".
std::vector<std::string> words_of_name(std::string_view name) {
  std::string spaced;
  for (std::size_t i = 0; i < name.size(); ++i) {
    if (i > 0 && is_capital(name[i]) && is_letter(name[i - 1]) && !is_capital(name[i - 1])) spaced += ' ';
    spaced += name[i];
  }
  return words_in(spaced);
}

/// Things that get numbers.
bool is_numbered_thing(std::string_view word) {
  return is_word(
      word, {"account",   "booking", "card",    "policy",  "tracking", "id",         "case",   "client",  "customer",
             "employee",  "invoice", "item",    "listing", "member",   "movie",      "order",  "patient", "person",
             "passenger", "phone",   "product", "record",  "row",      "sample",     "serial", "session", "sku",
             "store",     "student", "subject", "ticket",  "user",     "transaction"});
}

/// What is measured in steps of one, and so may count the rows by chance.
bool is_quantity(std::string_view word) {
  return is_word(word,
                 {"age",    "amount", "count", "cycle",    "day",     "days",        "depth",   "distance", "dose",
                  "epoch",  "height", "hour",  "hours",    "length",  "level",       "minute",  "minutes",  "month",
                  "months", "period", "price", "quantity", "quarter", "rank",        "reading", "second",   "seconds",
                  "size",   "speed",  "step",  "t",        "temp",    "temperature", "time",    "value",    "week",
                  "weeks",  "weight", "width", "x",        "year",    "years"});
}

/// Empty unless all that are known are whole and not negative.
std::vector<double> whole_numbers(const Sheet& sheet, std::size_t column) {
  std::vector<double> numbers;
  for (std::size_t row = 0; row < sheet.rows(); ++row) {
    const std::string_view cell = sheet.cell(row, column);
    if (is_gap(cell)) continue;
    std::optional<double> number = number_in(cell, '.');
    if (!number) number = number_in(cell, ',');
    if (!number || *number < 0 || *number != std::floor(*number)) return {};
    numbers.push_back(*number);
  }
  return numbers;
}

}  // namespace

bool is_named_as_code(std::string_view name) {
  const std::vector<std::string> words = words_of_name(name);
  if (words.empty()) return false;
  const std::string_view last = words.back();
  if (words[0] == "id" || is_word(last, {"id", "uid", "uuid", "guid", "zip", "zipcode", "postcode"})) return true;
  if (last == "code") return is_word(words[0], {"zip", "post", "postal"});
  return last.ends_with("id") && is_numbered_thing(last.substr(0, last.size() - 2));
}

bool may_be_named_as_code(std::string_view name) {
  const std::vector<std::string> words = words_of_name(name);
  if (words.empty()) return false;
  // A Reynolds number is a measurement.
  if (words.back() == "number") return words.size() == 1 || is_numbered_thing(words[words.size() - 2]);
  return is_named_as_code(name) || is_word(words.back(), {"no", "nr", "code", "key", "ref", "reference"}) ||
         (words.size() == 1 && is_numbered_thing(words[0]));
}

bool is_named_as_index(const Sheet& sheet, std::size_t column) {
  if (sheet.names().empty()) return false;
  const std::string_view name = sheet.names()[column];
  return name.empty() || name.starts_with("Unnamed: ") || name.starts_with("...") ||
         is_word(name, {"index", "idx", "level_0", "_c0", "#", "rownames", "__index_level_0__"});
}

bool numbers_its_rows(const Sheet& sheet, std::size_t column) {
  const std::string_view name = sheet.name(column);
  const bool is_index = is_named_as_index(sheet, column);
  const bool is_code = may_be_named_as_code(name);
  if (!is_index && (sheet.rows() < enough_rows || (!is_code && column > 0))) return false;
  std::vector<double> numbers = whole_numbers(sheet, column);
  if (numbers.empty()) return false;
  const auto count = static_cast<double>(numbers.size());
  double steps_of_one = 0;
  for (std::size_t i = 1; i < numbers.size(); ++i) steps_of_one += numbers[i] == numbers[i - 1] + 1 ? 1 : 0;
  std::ranges::sort(numbers);
  numbers.erase(std::ranges::unique(numbers).begin(), numbers.end());
  const bool is_distinct = static_cast<double>(numbers.size()) >= 0.95 * count;
  // Tables that were filtered, shuffled or joined end to end keep their old indices.
  if (is_index) return numbers.back() < 20 * count && (is_distinct || (numbers[0] <= 1 && steps_of_one > 0.9 * count));
  if (is_code) return is_distinct;
  const bool counts_rows = is_distinct && numbers[0] <= 1 && steps_of_one > 0.9 * count;
  // R calls a nameless column X.
  return counts_rows &&
         ((name.starts_with('X') && numbers[0] == 1) || std::ranges::none_of(words_of_name(name), is_quantity));
}

bool names_its_rows(const Sheet& sheet, std::size_t column) {
  std::unordered_map<std::string_view, std::size_t> counts;
  for (std::size_t row = 0; row < sheet.rows(); ++row) ++counts[sheet.cell(row, column)];
  if (counts.size() == sheet.rows() && (is_named_as_index(sheet, column) || is_named_as_code(sheet.name(column))))
    return true;
  if (counts.size() < enough_rows || counts.size() * 5 <= sheet.rows() * 2) return false;
  const std::size_t often = std::clamp<std::size_t>(sheet.rows() / 20, 3, 10);
  std::size_t rows_with_common_texts = 0;
  for (const auto& [text, count] : counts) rows_with_common_texts += count >= often ? count : 0;
  return rows_with_common_texts * 10 < sheet.rows();
}

}  // namespace troupe::csv
