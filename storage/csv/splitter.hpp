#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace troupe::csv {

/// The cells of some consecutive rows.
struct CellBlock {
  static constexpr std::uint8_t not_plain = 255;

  std::string text;
  /// Where each cell begins in `text`, and where the last ends.
  std::vector<std::uint32_t> bounds = {0};
  /// For each cell, `decimals_of_plain` or else `not_plain`. It spares later passes a look at most numbers.
  std::vector<std::uint8_t> decimals;
};

/// A text, split into rows and cells.
struct Cells {
  struct Row {
    const CellBlock* block = nullptr;
    std::uint32_t first_cell = 0;
    std::uint32_t width = 0;
  };

  struct EmptyRow {
    /// The row that it comes before.
    std::uint32_t next_row = 0;
    bool is_blank_line = false;
  };

  std::vector<std::unique_ptr<CellBlock>> blocks;
  /// Without the empty ones.
  std::vector<Row> rows;
  /// Where each row begins.
  std::vector<std::uint32_t> lines;
  std::vector<EmptyRow> empty_rows;
};

/// Removes the first line and returns it with its end: LF, CRLF or CR, or the CRCRLF of a file that was converted
/// twice.
std::string_view take_line(std::string_view& text);

/// Splits a long text on all cores. Every failure is an InputError with `source` and the line.
Cells split_cells(std::string_view text, char separator, const std::string& source, std::uint32_t lines_before);
/// The same for the first lines alone, which may end inside a quote.
Cells split_first_lines(std::string_view text, char separator, const std::string& source, std::size_t lines);

}  // namespace troupe::csv
