#include "storage/csv/sheet.hpp"

#include <csv.h>
#include <unistr.h>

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
constexpr std::size_t most_columns = 100'000;
constexpr std::size_t most_line_bytes = 16U << 20U;
constexpr std::size_t sampled_lines = 200;
constexpr std::string_view too_large = "a CSV file can have at most 1 GiB";

/// With its end, which is LF, CRLF or CR, or the CRCRLF of a file that was converted twice.
std::string_view take_line(std::string_view& text) {
  const auto* end = std::ranges::find_if(text, [](char letter) { return letter == '\n' || letter == '\r'; });
  const std::size_t size = end - text.begin();
  const std::string_view all = text;
  text.remove_prefix(size);
  take(text, {"\r\r\n", "\r\n", "\r", "\n"});
  return all.substr(0, all.size() - text.size());
}

/// Text that was pasted from a page has no-break spaces, which look like any other.
void append_tidied(std::string_view cell, std::string& text) {
  const auto is_visible_ascii = [](char byte) { return static_cast<signed char>(byte) > ' '; };
  if (std::ranges::all_of(cell, is_visible_ascii)) return void(text += cell);
  const std::size_t start = text.size();
  for (std::size_t at = 0; (at = cell.find("\u00a0")) != std::string_view::npos; cell.remove_prefix(at + 2))
    text.append(cell.substr(0, at)).push_back(' ');
  text += cell;
  text.erase(start, text.find_first_not_of(" \t", start) - start);
  while (text.size() > start && (text.back() == ' ' || text.back() == '\t')) text.pop_back();
}

}  // namespace

/// Feeds libcsv line by line, to learn where each row begins.
class Sheet::Splitter {
 public:
  explicit Splitter(Sheet& sheet, std::uint32_t lines_before = 0) : sheet_(sheet), line_(lines_before) {
    csv_init(&parser_, CSV_REPALL_NL | CSV_EMPTY_IS_NULL);
    csv_set_delim(&parser_, static_cast<unsigned char>(sheet.separator_));
    csv_set_blk_size(&parser_, 1U << 16U);
  }
  Splitter(const Splitter&) = delete;
  Splitter& operator=(const Splitter&) = delete;
  ~Splitter() { csv_free(&parser_); }

  void add(std::string_view line) {
    ++line_;
    if (row_bytes_ == 0 && line.find_first_not_of(" \r\n") == std::string_view::npos) return add_empty_row(true);
    if (row_bytes_ == 0) row_line_ = line_;
    row_bytes_ += line.size();
    if (row_bytes_ > most_line_bytes) refuse("a row can have at most 16 MiB; is a quote left open?");
    if (line.find('\0') != std::string_view::npos ||
        u8_check(reinterpret_cast<const std::uint8_t*>(line.data()), line.size()) != nullptr)
      refuse("this is not UTF-8 text; save the file as \"CSV UTF-8\"");
    if (csv_parse(&parser_, line.data(), line.size(), end_cell, end_row, this) != line.size()) throw std::bad_alloc();
    if (is_too_wide_) refuse("a row can have at most 100,000 columns");
  }

  /// Returns false if a quote is still open.
  bool finish() {
    csv_set_opts(&parser_, CSV_STRICT | CSV_STRICT_FINI | CSV_EMPTY_IS_NULL);
    return csv_fini(&parser_, end_cell, end_row, this) == 0;
  }

  [[noreturn]] void refuse(std::string_view cause) const { reject("{}:{}: {}", sheet_.source_, row_line_, cause); }

 private:
  void add_empty_row(bool is_blank_line) {
    sheet_.empty_rows_.push_back({static_cast<std::uint32_t>(sheet_.lines_.size()), is_blank_line});
  }

  static void end_cell(void* text, std::size_t size, void* splitter) {
    Splitter& self = *static_cast<Splitter*>(splitter);
    Sheet& sheet = self.sheet_;
    // Spaces may pad the columns.
    if (text == nullptr && sheet.separator_ == ' ') return;
    self.is_too_wide_ |= sheet.cell_bounds_.size() - sheet.row_bounds_.back() > most_columns;
    append_tidied({static_cast<const char*>(text), size}, sheet.text_);
    sheet.cell_bounds_.push_back(static_cast<std::uint32_t>(sheet.text_.size()));
  }

  static void end_row(int /*terminator*/, void* splitter) {
    Splitter& self = *static_cast<Splitter*>(splitter);
    Sheet& sheet = self.sheet_;
    self.row_bytes_ = 0;
    if (sheet.cell_bounds_[sheet.row_bounds_.back()] == sheet.text_.size()) {
      if (sheet.cell_bounds_.size() > sheet.row_bounds_.back() + 1) self.add_empty_row(false);
      sheet.cell_bounds_.resize(sheet.row_bounds_.back() + 1);
      return;
    }
    sheet.row_bounds_.push_back(static_cast<std::uint32_t>(sheet.cell_bounds_.size() - 1));
    sheet.lines_.push_back(self.row_line_);
  }

  Sheet& sheet_;
  csv_parser parser_{};
  std::uint32_t line_;
  std::uint32_t row_line_ = 0;
  std::size_t row_bytes_ = 0;
  bool is_too_wide_ = false;
};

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

  text_.reserve(text.size());
  Splitter splitter(*this, lines_before);
  while (!text.empty()) splitter.add(take_line(text));
  if (!splitter.finish()) splitter.refuse("a quote in this row is never closed");
  if (separator_ == '\t') refuse_swallowed_rows();
  written_columns_ = usual_width().first;
  drop_title();
  require_even_rows();
}

Sheet Sheet::sample(std::string_view text, char separator) const {
  Sheet first_lines(source_, separator);
  Splitter splitter(first_lines);
  for (std::size_t i = 0; i < sampled_lines && !text.empty(); ++i) splitter.add(take_line(text));
  splitter.finish();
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

std::size_t Sheet::width(std::size_t row) const {
  return row_bounds_[first_row_ + row + 1] - row_bounds_[first_row_ + row];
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

std::string_view Sheet::cell(std::size_t row, std::size_t column) const {
  if (row == empty_row || column >= width(row)) return {};
  const std::size_t index = row_bounds_[first_row_ + row] + column;
  return std::string_view(text_).substr(cell_bounds_[index], cell_bounds_[index + 1] - cell_bounds_[index]);
}

std::vector<std::size_t> Sheet::rows_with_empty_ones() const {
  std::vector<std::size_t> all;
  auto empty = std::ranges::lower_bound(empty_rows_, first_row_, {}, &EmptyRow::next_row);
  for (std::size_t row = 0; row <= rows(); ++row) {
    for (; empty != empty_rows_.end() && empty->next_row == first_row_ + row; ++empty) {
      if (!empty->is_blank_line || (written_columns_ == 1 && row < rows())) all.push_back(empty_row);
    }
    if (row < rows()) all.push_back(row);
  }
  return all;
}

/// Many programs write tab-separated text without quoting, so two stray quotes would make one cell of all between them.
void Sheet::refuse_swallowed_rows() const {
  for (std::size_t row = 0; row < rows(); ++row) {
    for (std::size_t column = 0; column < width(row); ++column) {
      const std::string_view text = cell(row, column);
      if (text.find('\t') != std::string_view::npos && text.find_first_of("\r\n") != std::string_view::npos)
        refuse(row, fmt::format("column {} begins with a quote that only a later row closes; remove it", column));
    }
  }
}

void Sheet::drop_title() {
  for (std::size_t row = 0; row < rows(); ++row) {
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
                           lines_[first_row_], filled, columns_);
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
    if (filled_width(row) > columns_) {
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
  return fmt::format("{}:{}: {}: {}", source_, lines_[first_row_ + row], column_text(column),
                     quoted_cell(cell(row, column)));
}

void Sheet::refuse(std::string_view cause) const { reject("{}: {}", source_, cause); }

void Sheet::refuse(std::size_t row, std::string_view cause) const {
  reject("{}:{}: {}", source_, lines_[first_row_ + row], cause);
}

void Sheet::refuse(std::size_t row, std::size_t column, std::string_view cause) const {
  reject("{} {}", cell_text(row, column), cause);
}

}  // namespace troupe::csv
