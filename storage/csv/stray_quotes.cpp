#include "storage/csv/stray_quotes.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "storage/csv/cells.hpp"

namespace troupe::csv {
namespace {

using Pieces = std::vector<std::string_view>;

Pieces pieces_of(std::string_view text, std::string_view separators, bool keeps_empty) {
  Pieces pieces;
  for (std::size_t start = 0, end = 0; end < text.size(); start = end + 1) {
    end = std::min(text.find_first_of(separators, start), text.size());
    std::string_view piece = text.substr(start, end - start);
    while (take(piece, {" "})) continue;
    if (keeps_empty || !piece.empty()) pieces.push_back(piece);
  }
  return pieces;
}

/// Weighs whether a text could be a cell of some column.
class Columns {
 public:
  explicit Columns(const Sheet& sheet) : sheet_(sheet) {}

  /// 1 for a number among numbers or a text that the column has, -1 for text among numbers, and otherwise 0.
  int evidence(std::size_t column, std::string_view text) {
    if (is_gap(text)) return 0;
    const auto [entry, is_new] = samples_.try_emplace(column);
    Sample& sample = entry->second;
    if (is_new) {
      for (std::size_t row = 0; row < std::min<std::size_t>(sheet_.rows(), 1000); ++row) {
        if (!is_gap(sheet_.cell(row, column))) sample.texts.insert(sheet_.cell(row, column));
      }
      sample.is_numeric = std::ranges::count_if(sample.texts, looks_numeric) * 2 > std::ssize(sample.texts);
    }
    if (sample.is_numeric) return looks_numeric(text) ? 1 : -1;
    return sample.texts.contains(text) ? 1 : 0;
  }

 private:
  struct Sample {
    std::set<std::string_view> texts;
    bool is_numeric = false;
  };

  const Sheet& sheet_;
  std::map<std::size_t, Sample> samples_;
};

/// The cell's first line would be the rest of its row, and its last line the start of another.
bool holds_rows(const Sheet& sheet, Columns& columns, std::string_view cell, std::size_t column) {
  const char separator = sheet.separator();
  Pieces lines = pieces_of(cell, "\r\n", false);
  // A quote that is a whole cell, as a ditto mark is, leaves nothing on its line.
  if (cell.starts_with('\n') || cell.starts_with('\r')) lines.insert(lines.begin(), "");
  if (cell.ends_with('\n') || cell.ends_with('\r')) lines.emplace_back();
  std::size_t fitting = 0;
  int evidence = 0;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    const std::size_t first = i == 0 ? column : 0;
    const std::size_t end = i + 1 == lines.size() ? column + 1 : sheet.written_columns();
    const Pieces cells = pieces_of(lines[i], {&separator, 1}, separator != ' ');
    if (std::max<std::size_t>(cells.size(), 1) != end - first) continue;
    ++fitting;
    for (std::size_t at = 0; at < cells.size(); ++at) {
      if (first + at != column || sheet.columns() == 1) evidence += columns.evidence(first + at, cells[at]);
    }
  }
  // The next quoted cell may be what closed it, and its own separators then spoil the last line.
  const std::size_t excused = lines.back().find('"') == std::string_view::npos ? 0 : 1;
  return fitting * 2 > lines.size() - excused &&
         (evidence > 0 || (evidence == 0 && fitting >= 5 && sheet.columns() > 1));
}

}  // namespace

void refuse_stray_quotes(const Sheet& sheet) {
  if (!sheet.has_cells_of_several_lines()) return;
  Columns columns(sheet);
  for (std::size_t row = 0; row < sheet.rows(); ++row) {
    for (std::size_t column = 0; column < sheet.columns(); ++column) {
      const std::string_view cell = sheet.cell(row, column);
      if (cell.find_first_of("\r\n") != std::string_view::npos && holds_rows(sheet, columns, cell, column))
        sheet.refuse(row, fmt::format("column {} begins with a quote that only a later row closes; remove it", column));
    }
  }
}

}  // namespace troupe::csv
