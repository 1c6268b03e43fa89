#include "storage/csv/header.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "storage/csv/amounts.hpp"
#include "storage/csv/cells.hpp"
#include "storage/csv/dates.hpp"

namespace troupe::csv {
namespace {

/// The same for all of a column's numbers, dates or amounts. Empty for a word.
std::string form_of(std::string_view cell) {
  if (looks_numeric(cell)) return "number";
  if (is_date(cell) || time_in(cell)) return "date";
  const std::optional<Amount> amount = amount_in(cell);
  return amount && (amount->prefix.empty() || amount->is_money()) ? "in " + amount->unit() : "";
}

/// The form of at least half of the known values under the first row, if they have one.
std::string usual_form(const Sheet& sheet, std::size_t column) {
  constexpr std::size_t enough = 200;
  std::size_t known = 0;
  std::map<std::string, std::size_t> counts;
  for (std::size_t row = 1; row < sheet.rows() && known < enough; ++row) {
    const std::string_view cell = sheet.cell(row, column);
    if (is_gap(cell)) continue;
    ++known;
    ++counts[form_of(cell)];
  }
  const auto usual =
      std::ranges::find_if(counts, [&](const auto& each) { return !each.first.empty() && each.second * 2 >= known; });
  return usual == counts.end() ? "" : usual->first;
}

bool first_cell_recurs(const Sheet& sheet, std::size_t column) {
  const std::string first = folded(sheet.cell(0, column));
  return !first.empty() && std::ranges::any_of(std::views::iota(std::size_t{1}, sheet.rows()), [&](std::size_t row) {
    return folded(sheet.cell(row, column)) == first;
  });
}

bool has_few_values(const Sheet& sheet, std::size_t column) {
  std::set<std::string_view> values;
  for (std::size_t row = 1; row < sheet.rows() && values.size() < 100; ++row) values.insert(sheet.cell(row, column));
  return values.size() < 100 && values.size() * 5 < sheet.rows();
}

/// What the first row has, beside what the rows below it have.
struct FirstRow {
  explicit FirstRow(const Sheet& sheet) {
    for (std::size_t column = 0; column < sheet.columns(); ++column) {
      const std::string_view cell = sheet.cell(0, column);
      const std::string form = usual_form(sheet, column);
      if (form.empty() ? is_missing(cell) : is_gap(cell)) continue;
      if (form.empty()) {
        const bool recurs = first_cell_recurs(sheet, column);
        recurring += recurs ? 1 : 0;
        has_lone_word |= !recurs && has_few_values(sheet, column);
      } else if (looks_numeric(cell) || form_of(cell) == form) {
        numbers.push_back(number_in(cell, '.').value_or(NAN));
      } else if (!word_over_numbers) {
        word_over_numbers = column;
      }
    }
  }

  /// As years do.
  [[nodiscard]] bool counts_up() const {
    const auto is_no_step = [](double number, double next) { return next != number + 1; };
    return numbers.size() >= 3 && std::ranges::adjacent_find(numbers, is_no_step) == numbers.end();
  }

  std::vector<double> numbers;
  std::optional<std::size_t> word_over_numbers;
  std::size_t recurring = 0;
  bool has_lone_word = false;
};

}  // namespace

bool has_header(const Sheet& sheet) {
  const FirstRow first(sheet);
  if (first.numbers.empty() && first.word_over_numbers) return true;
  if (first.numbers.empty()) {
    if (first.recurring > 0 && first.recurring * 2 <= sheet.columns())
      refuse_first_row(sheet, "some of its words come again below");
    return first.recurring == 0;
  }
  if (first.recurring == 0 && first.counts_up()) {
    // pandas heads columns that have no names with their numbers.
    if (first.numbers[0] == 0) return true;
    if (sheet.rows() > 1) refuse_first_row(sheet, "its numbers count up");
  }
  if (first.word_over_numbers) {
    refuse_first_row(sheet,
                     fmt::format("it has numbers, but {} in column {} of numbers",
                                 quoted_cell(sheet.cell(0, *first.word_over_numbers)), *first.word_over_numbers));
  }
  if (first.recurring == 0 && first.has_lone_word) refuse_first_row(sheet, "none of its words comes again below");
  return false;
}

void refuse_first_row(const Sheet& sheet, std::string_view cause) {
  sheet.refuse(0, fmt::format("this row may or may not be a header, since {}; set `header`", cause));
}

Header header_of(const Sheet& sheet) {
  Header header;
  for (std::size_t column = 0; column < sheet.columns(); ++column)
    header.emplace(folded(sheet.names().empty() ? sheet.cell(0, column) : sheet.names()[column]), column);
  return header;
}

std::size_t position_by_name(const Sheet& sheet, const Header& header, const std::string& name) {
  const auto [first, end] = header.equal_range(folded(name));
  if (first == end) {
    sheet.refuse(fmt::format("it has no column {}; its header begins: {}", quoted_cell(name),
                             fmt::join(sheet.names() | std::views::take(20), ", ")));
  }
  if (std::next(first) != end) sheet.refuse(fmt::format("more than one column is named {}", quoted_cell(name)));
  return first->second;
}

std::size_t position_of(const Sheet& sheet, const CsvColumn& column) {
  if (const auto* name = std::get_if<std::string>(&column)) {
    if (sheet.names().empty()) sheet.refuse(fmt::format("without a header, no column is {}", quoted_cell(*name)));
    return position_by_name(sheet, header_of(sheet), *name);
  }
  const std::int64_t number = std::get<std::int64_t>(column);
  const auto count = static_cast<std::int64_t>(sheet.columns());
  if (number >= count || number < -count)
    sheet.refuse(fmt::format("it has no column {}: they are numbered from 0 to {}", number, count - 1));
  return number < 0 ? number + count : number;
}

}  // namespace troupe::csv
