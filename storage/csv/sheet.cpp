#include "storage/csv/sheet.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "core/check.hpp"
#include "core/text.hpp"
#include "storage/csv/cells.hpp"
#include "storage/input_file.hpp"

namespace troupe::csv {
namespace {

constexpr std::size_t most_bytes = 1U << 30U;
constexpr std::size_t sampled_lines = 200;
constexpr std::string_view too_large = "a CSV file can have at most 1 GiB";

}  // namespace

std::string Sheet::text_of(const std::filesystem::path& file) {
  InputFile input(file);
  if (is_regular_file(file) && file_size(file) > most_bytes) input.refuse(too_large);
  std::string text;
  if (is_regular_file(file)) text.reserve(file_size(file));
  for (std::string part; !(part = input.read_at_most(1U << 20U)).empty(); text += part) {
    if (text.size() + part.size() > most_bytes) input.refuse(too_large);
  }
  return text;
}

Sheet::Sheet(std::string_view text, std::string source, const SeparatorHints& hints) : source_(std::move(source)) {
  if (text.size() > most_bytes) refuse(too_large);
  if (text.starts_with("\ufeff")) text.remove_prefix(3);
  std::optional<char> separator = hints.given;
  // Excel's way to name the separator.
  std::string_view rest = text;
  const std::string_view first = take_line(rest);
  const bool names_separator = first.starts_with("sep=") && first.find_first_of("\r\n") == 5;
  std::uint32_t lines_before = 0;
  if (names_separator) {
    separator = separator.value_or(first[4]);
    text = rest;
    ++lines_before;
  }
  separator_ = separator ? *separator : likeliest_separator(text, hints);
  if (separator_ == '"' || (separator_ != '\t' && (separator_ < ' ' || separator_ > '~')))
    refuse("the separator must be a tab or a printable ASCII character, and not a quote");

  cells_ = split_cells(text, separator_, source_, lines_before);
  if (separator_ == '\t') refuse_swallowed_rows();
  written_columns_ = usual_width().first;
  drop_title();
  require_even_rows();
}

Sheet Sheet::sample(std::string_view text, char separator) const {
  Sheet first_lines(source_, separator);
  first_lines.cells_ = split_first_lines(text, separator, source_, sampled_lines);
  return first_lines;
}

double Sheet::evenness() const {
  const auto [usual, agreeing] = usual_width();
  return usual < 2 ? 0 : static_cast<double>(agreeing) / static_cast<double>(rows());
}

bool Sheet::has_only_in_numbers(char separator) const {
  for (std::size_t column = 0; column < width(rows() - 1); ++column) {
    const std::string_view each = cell(rows() - 1, column);
    if (each.find(separator) != std::string_view::npos && (!looks_numeric(each) || each.ends_with(separator)))
      return false;
  }
  return true;
}

char Sheet::likeliest_separator(std::string_view text, const SeparatorHints& hints) const {
  std::string candidates = "\t;|,";
  if (hints.of_training.value_or(' ') != ' ' && candidates.find(*hints.of_training) == std::string::npos)
    candidates.insert(0, 1, *hints.of_training);
  Sheet best(source_, ',');
  for (const char candidate : candidates) {
    Sheet other = sample(text, candidate);
    if (other.evenness() > best.evenness()) {
      best = std::move(other);
    } else if (best.evenness() > 0 && other.evenness() == best.evenness() && candidate == ',' &&
               best.separator_ != '\t') {
      // Decimal commas explain a tie. Nothing else does, unless quotes show where the cells end.
      if (!best.has_only_in_numbers(',') && text.find('"') == std::string_view::npos)
        refuse(fmt::format("its rows split evenly both at '{}' and at ','; set `separator`", best.separator_));
    }
  }
  if (!hints.tries_spaces || best.evenness() == 1) return best.separator_;
  const Sheet spaced = sample(text, ' ');
  const bool has_spaces =
      spaced.evenness() > std::max(best.evenness(), 0.5) && spaced.has_only_in_numbers(best.separator_);
  return has_spaces ? ' ' : best.separator_;
}

std::size_t Sheet::filled_width(std::size_t row) const {
  std::size_t filled = width(row);
  while (cell(row, filled - 1).empty()) --filled;
  return filled;
}

std::pair<std::size_t, std::size_t> Sheet::usual_width() const {
  std::map<std::size_t, std::size_t, std::greater<>> rows_by_width;
  for (std::size_t row = 0; row < rows(); ++row) ++rows_by_width[width(row)];
  if (rows_by_width.empty()) return {};
  return *std::ranges::max_element(rows_by_width, {}, [](const auto& entry) { return entry.second; });
}

bool Sheet::has_cells_of_several_lines() const {
  return std::ranges::any_of(cells_.blocks, [](const auto& block) {
    return block->text.find('\n') != std::string::npos || block->text.find('\r') != std::string::npos;
  });
}

std::vector<std::size_t> Sheet::rows_with_empty_ones() const {
  std::vector<std::size_t> all;
  auto empty = std::ranges::lower_bound(cells_.empty_rows, first_row_, {}, &Cells::EmptyRow::next_row);
  for (std::size_t row = 0; row <= rows(); ++row) {
    for (; empty != cells_.empty_rows.end() && empty->next_row == first_row_ + row; ++empty) {
      if (!empty->is_blank_line || (written_columns_ == 1 && row < rows())) all.push_back(empty_row);
    }
    if (row < rows()) all.push_back(row);
  }
  return all;
}

/// Many programs write tab-separated text without quoting, so two stray quotes would make one cell of all between them.
void Sheet::refuse_swallowed_rows() const {
  if (!has_cells_of_several_lines()) return;
  for (std::size_t row = 0; row < rows(); ++row) {
    for (std::size_t column = 0; column < width(row); ++column) {
      const std::string_view text = cell(row, column);
      if (text.find('\t') != std::string_view::npos && text.find_first_of("\r\n") != std::string_view::npos)
        refuse(row, fmt::format("column {} begins with a quote that only a later row closes; remove it", column));
    }
  }
}

void Sheet::drop_title() {
  for (std::size_t row = 0; row < rows() && columns_ < written_columns_; ++row) {
    if (width(row) == written_columns_) columns_ = std::max(columns_, filled_width(row));
  }
  for (; rows() > 1; ++first_row_) {
    std::size_t filled = 0;
    std::size_t numbers = 0;
    for (std::size_t column = 0; column < width(0); ++column) {
      filled += cell(0, column).empty() ? 0 : 1;
      numbers += looks_numeric(cell(0, column)) ? 1 : 0;
    }
    // A spreadsheet pads its title to the table's width.
    const bool is_padded = filled * 2 < columns_ && numbers == 0 && filled_width(0) < columns_;
    const bool is_uneven = width(0) < columns_ || filled_width(0) > columns_;
    if (!is_padded && (!is_uneven || numbers * 2 > filled)) return;
    // R writes no name over its rows' names.
    if (filled > 1 && filled + 1 == columns_ && filled == width(0))
      refuse(0, "this row is one cell short; if it is a header, begin it with an empty cell");
    if (filled > 1 && doubt_.empty()) {
      doubt_ = fmt::format("{}:{}: this row fills {} of the {} columns, and no header follows it", source_,
                           cells_.lines[first_row_], filled, columns_);
    }
  }
}

void Sheet::require_even_rows() {
  if (rows() == 0 && rows_with_empty_ones().empty()) refuse("it has no rows");
  for (std::size_t row = 0; row < rows(); ++row) {
    if (width(row) < columns_) {
      refuse(row, fmt::format("column {} is absent: the row has {}, but the others have {}", width(row),
                              counted(width(row), "column"), columns_));
    }
    if (width(row) > columns_ && filled_width(row) > columns_) {
      refuse(row, fmt::format("column {} is one too many: the row has {} columns, but the others have {}", columns_,
                              filled_width(row), columns_));
    }
  }
}

void Sheet::keep_title() {
  if (std::exchange(first_row_, 0) > 0) require_even_rows();
  doubt_.clear();
}

void Sheet::take_header(bool has_header) {
  require(has_header || doubt_.empty(), "{}", doubt_);
  if (!has_header) return;
  for (std::size_t column = 0; column < columns_; ++column) names_.emplace_back(cell(0, column));
  ++first_row_;
}

std::string_view Sheet::name(std::size_t column) const {
  return column < names_.size() ? names_[column] : std::string_view();
}

std::string Sheet::column_text(std::size_t column) const {
  return fmt::format("column {}{}", column,
                     name(column).empty() ? "" : fmt::format(" ({})", quoted_cell(name(column))));
}

std::string Sheet::cell_text(std::size_t row, std::size_t column) const {
  return fmt::format("{}:{}: {}: {}", source_, cells_.lines[first_row_ + row], column_text(column),
                     quoted_cell(cell(row, column)));
}

void Sheet::refuse(std::string_view cause) const { reject("{}: {}", source_, cause); }

void Sheet::refuse(std::size_t row, std::string_view cause) const {
  reject("{}:{}: {}", source_, cells_.lines[first_row_ + row], cause);
}

void Sheet::refuse(std::size_t row, std::size_t column, std::string_view cause) const {
  reject("{} {}", cell_text(row, column), cause);
}

}  // namespace troupe::csv
