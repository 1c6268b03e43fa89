#include "storage/csv/columns.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>
#include <set>

#include "core/check.hpp"
#include "core/text.hpp"
#include "storage/csv/cells.hpp"

namespace troupe::csv {
namespace {

/// The columns under each folded name.
using Header = std::multimap<std::string, std::size_t>;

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

/// Whether at least half of the known values, from that row on, are meant as numbers.
bool is_mostly_numeric(const Sheet& sheet, std::size_t column, std::size_t first_row = 0) {
  std::size_t known = 0;
  std::size_t numbers = 0;
  for (std::size_t row = first_row; row < sheet.rows(); ++row) {
    const std::string_view cell = sheet.cell(row, column);
    known += is_missing(cell) ? 0 : 1;
    numbers += looks_numeric(cell) ? 1 : 0;
  }
  return numbers > 0 && numbers * 2 >= known;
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

[[noreturn]] void refuse_first_row(const Sheet& sheet, std::string_view cause) {
  sheet.refuse(0, fmt::format("this row may or may not be a header, since {}; set `header`", cause));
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
      if (is_missing(cell)) continue;
      if (!is_mostly_numeric(sheet, column, 1)) {
        const bool recurs = first_cell_recurs(sheet, column);
        recurring += recurs ? 1 : 0;
        has_lone_word |= !recurs && has_few_values(sheet, column);
      } else if (looks_numeric(cell)) {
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

/// pandas writes its index under no name, and calls that "Unnamed: 0" when it has read it back.
bool is_index(const Sheet& sheet, std::size_t column) {
  return column == 0 && !sheet.names().empty() && (sheet.names()[0].empty() || sheet.names()[0] == "Unnamed: 0");
}

bool is_blank(const Sheet& sheet, std::size_t column) {
  for (std::size_t row = 0; row < sheet.rows(); ++row) {
    if (!is_missing(sheet.cell(row, column))) return false;
  }
  return true;
}

/// Dates and numbers with units would become a category each, which teaches a model nothing.
void refuse_measurements(const Sheet& sheet, std::size_t column) {
  constexpr std::size_t enough = 20;
  std::set<std::string_view> with_digits;
  std::set<std::string_view> without;
  for (std::size_t row = 0; row < sheet.rows() && without.size() < enough; ++row) {
    const std::string_view cell = sheet.cell(row, column);
    (!cell.empty() && cell[0] >= '0' && cell[0] <= '9' ? with_digits : without).insert(cell);
    if (with_digits.size() > enough + (4 * without.size())) {
      sheet.refuse(row, column,
                   "is in a column of dates, or of numbers among other text; make them plain numbers, or list it in "
                   "`ignore` or `categories`");
    }
  }
}

/// A file may have all of the training file's columns, all but the label, or only those that the model reads.
void match_positions(const Sheet& sheet, Coding& coding, bool needs_label) {
  const auto has = [&](std::size_t count) { return sheet.columns() <= count && count <= sheet.written_columns(); };
  if (has(coding.columns) && (needs_label || sheet.columns() == coding.columns ||
                              coding.label.position + 1 == coding.columns || !has(coding.columns - 1)))
    return;
  if (needs_label || (!has(coding.columns - 1) && !has(coding.features.size()))) {
    sheet.refuse(
        fmt::format("it has {} and no header that the model knows, but the training file had {} with its label",
                    counted(sheet.columns(), "column"), coding.columns));
  }
  for (std::size_t i = 0; i < coding.features.size(); ++i) {
    std::size_t& position = coding.features[i].position;
    position = has(coding.columns - 1) ? position - (position > coding.label.position ? 1 : 0) : i;
  }
}

/// Whether the first row has something that the features cannot be, and nothing that they can.
bool is_foreign_header(const Sheet& sheet, const Coding& coding) {
  bool has_word_for_number = false;
  for (const Feature& feature : coding.features) {
    const std::string_view cell = sheet.cell(0, feature.position);
    if (is_missing(cell)) continue;
    if (feature.is_numeric() ? looks_numeric(cell) : std::ranges::count(feature.categories, folded(cell)) > 0)
      return false;
    has_word_for_number |= feature.is_numeric();
  }
  if (std::ranges::none_of(coding.features, &Feature::is_numeric))
    refuse_first_row(sheet, "the model knows none of its words");
  return has_word_for_number;
}

}  // namespace

Coding choose_columns(Sheet& sheet, const CsvOptions& options) {
  if (sheet.columns() < 2) sheet.refuse("it has only one column; if the separator is unusual, set `separator`");
  const auto is_name = [](const CsvColumn& column) { return std::holds_alternative<std::string>(column); };
  const bool uses_names = is_name(options.label) || std::ranges::any_of(options.ignore, is_name) ||
                          std::ranges::any_of(options.categories, is_name);
  sheet.take_header(options.layout.header ? *options.layout.header : uses_names || has_header(sheet));
  if (sheet.rows() == 0) sheet.refuse("it has a header but no rows");

  const auto feature = [&](std::size_t column) {
    return Feature{.name = sheet.names().empty() ? "" : sheet.names()[column], .position = column};
  };
  Coding coding{
      .label = feature(position_of(sheet, options.label)), .columns = sheet.columns(), .separator = sheet.separator()};
  std::set unused = {coding.label.position};
  for (const CsvColumn& column : options.ignore) unused.insert(position_of(sheet, column));
  std::set<std::size_t> categories;
  for (const CsvColumn& column : options.categories) categories.insert(position_of(sheet, column));
  coding.label.has_categories = !options.regression;
  for (std::size_t column = 0; column < sheet.columns(); ++column) {
    if (unused.contains(column) || is_index(sheet, column) || is_blank(sheet, column)) continue;
    const bool has_categories = categories.contains(column) || !is_mostly_numeric(sheet, column);
    coding.features.emplace_back(feature(column)).has_categories = has_categories;
    if (has_categories && !categories.contains(column)) refuse_measurements(sheet, column);
  }
  if (coding.features.empty()) sheet.refuse("no column is left for the model to read");
  return coding;
}

void match_columns(Sheet& sheet, Coding& coding, std::optional<bool> has_header, bool needs_label) {
  const Header header = header_of(sheet);
  std::set<std::string> distinct;
  std::size_t named = 0;
  for (const Feature& feature : coding.features) {
    if (feature.name.empty() || !distinct.insert(folded(feature.name)).second) continue;
    named += header.contains(folded(feature.name)) ? 1 : 0;
  }
  // Names that are numbers turn up in rows of data too.
  const bool has_numbers_as_names = std::ranges::any_of(distinct, looks_numeric);
  const bool is_own_header =
      named > 0 && (has_numbers_as_names ? named == distinct.size() : named * 2 >= distinct.size());
  const bool can_go_by_name = distinct.size() == coding.features.size() && !(needs_label && coding.label.name.empty());

  if (!can_go_by_name || !has_header.value_or(is_own_header)) {
    match_positions(sheet, coding, needs_label);
    if (!has_header) {
      has_header = is_own_header || is_foreign_header(sheet, coding);
      if (*has_header && !is_own_header && !can_go_by_name) refuse_first_row(sheet, "it has words in place of numbers");
    }
  }
  // Without its label, a row that is mostly gaps looks like a title.
  if (!needs_label && !has_header.value_or(true)) sheet.keep_title();
  sheet.take_header(has_header.value_or(true));
  if (!can_go_by_name || sheet.names().empty()) return;
  for (Feature& feature : coding.features) feature.position = position_by_name(sheet, header, feature.name);
  if (needs_label) coding.label.position = position_by_name(sheet, header, coding.label.name);
}

}  // namespace troupe::csv
