#pragma once

#include <span>

#include "storage/csv/coding.hpp"
#include "storage/csv/sheet.hpp"

namespace troupe::csv {

/// What a column has in some rows, parsed once for splitting, fitting and coding.
struct Values {
  Values() = default;
  /// Refuses, with its place, a cell that is not of the feature's kind.
  Values(const Sheet& sheet, std::span<const std::size_t> rows, const Feature& feature, char decimal_mark);

  /// For numbers, dates and times: each row's, or NaN for a gap.
  std::vector<double> numbers;
  /// For text: the distinct cells as they first come, and which of them each row has.
  std::vector<std::string_view> texts;
  std::vector<std::uint32_t> text_of_row;
};

/// The values of a coding's features, and of its label if that is wanted.
struct Table {
  Table(const Sheet& cells, std::vector<std::size_t> sheet_rows, const Coding& coding, bool has_label);

  const Sheet& sheet;
  /// Each row's number in the sheet.
  std::vector<std::size_t> rows;
  std::vector<Values> features;
  std::optional<Values> label;
};

/// Whether the cell is a value of that numeric feature, with some decimal mark.
bool is_value_of(const Feature& feature, std::string_view cell);

}  // namespace troupe::csv
