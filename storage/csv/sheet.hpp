#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "storage/csv/splitter.hpp"

namespace troupe::csv {

/// What is known of a file's separator. A space stands for any run of spaces.
struct SeparatorHints {
  std::optional<char> given{};
  /// Tried besides the usual ones.
  std::optional<char> of_training{};
  /// False where one column is enough, whose cells may have spaces in them.
  bool tries_spaces = true;
};

/// The cells of a CSV file, without its title and its blank rows. Every failure is an InputError with the line.
class Sheet {
 public:
  /// `source` names it in errors.
  Sheet(std::string_view text, std::string source, const SeparatorHints& hints);
  /// A plain or gzipped file's text, if it is within the limit.
  static std::string text_of(const std::filesystem::path& file);

  [[nodiscard]] char separator() const { return separator_; }
  [[nodiscard]] std::size_t rows() const { return cells_.rows.size() - first_row_; }
  /// Up to the last that has anything in it.
  [[nodiscard]] std::size_t columns() const { return columns_; }
  /// With any empty ones at the end.
  [[nodiscard]] std::size_t written_columns() const { return written_columns_; }
  /// The number of cells, as a measure of the work in a pass over them.
  [[nodiscard]] std::size_t size() const { return rows() * columns_; }
  [[nodiscard]] std::string_view cell(std::size_t row, std::size_t column) const {
    if (row == empty_row || column >= width(row)) return {};
    const Cells::Row& own = cells_.rows[first_row_ + row];
    const std::uint32_t* bounds = &own.block->bounds[own.first_cell + column];
    return {own.block->text.data() + bounds[0], bounds[1] - bounds[0]};
  }
  /// If the cell was written as a plain number, such as -12.50, the digits after its point.
  [[nodiscard]] std::optional<std::size_t> decimals(std::size_t row, std::size_t column) const {
    if (row == empty_row || column >= width(row)) return std::nullopt;
    const Cells::Row& own = cells_.rows[first_row_ + row];
    const std::uint8_t count = own.block->decimals[own.first_cell + column];
    return count == CellBlock::not_plain ? std::nullopt : std::optional<std::size_t>(count);
  }
  [[nodiscard]] bool has_cells_of_several_lines() const;

  /// Stands for a row whose cells are all empty.
  static constexpr std::size_t empty_row = SIZE_MAX;
  /// All rows, with such ones in their places. A blank line is one only within a file of one column.
  [[nodiscard]] std::vector<std::size_t> rows_with_empty_ones() const;

  /// Makes what was dropped as a title rows again.
  void keep_title();
  /// Says whether the first row is the header, and if so moves it to `names`. It is called once.
  void take_header(bool has_header);
  /// Empty without a header.
  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
  [[nodiscard]] std::string_view name(std::size_t column) const;
  /// "column 2", with its name if it has one.
  [[nodiscard]] std::string column_text(std::size_t column) const;
  /// The file, the line, the column and the cell's text.
  [[nodiscard]] std::string cell_text(std::size_t row, std::size_t column) const;

  [[noreturn]] void refuse(std::string_view cause) const;
  [[noreturn]] void refuse(std::size_t row, std::string_view cause) const;
  /// The cause follows the cell's text.
  [[noreturn]] void refuse(std::size_t row, std::size_t column, std::string_view cause) const;

 private:
  Sheet(std::string source, char separator) : source_(std::move(source)), separator_(separator) {}

  /// The first lines, split at that separator.
  [[nodiscard]] Sheet sample(std::string_view text, char separator) const;
  /// The share of the rows that have the usual width, or 0 if that is one column.
  [[nodiscard]] double evenness() const;
  /// Whether the separator is in the last row's cells only as a decimal mark.
  [[nodiscard]] bool has_only_in_numbers(char separator) const;
  [[nodiscard]] char likeliest_separator(std::string_view text, const SeparatorHints& hints) const;
  [[nodiscard]] std::size_t width(std::size_t row) const { return cells_.rows[first_row_ + row].width; }
  [[nodiscard]] std::size_t filled_width(std::size_t row) const;
  /// The commonest width, and the rows that have it.
  [[nodiscard]] std::pair<std::size_t, std::size_t> usual_width() const;
  void refuse_swallowed_rows() const;
  void drop_title();
  void require_even_rows();

  std::string source_;
  char separator_ = ',';
  Cells cells_;
  std::size_t first_row_ = 0;
  std::size_t columns_ = 0;
  std::size_t written_columns_ = 0;
  std::vector<std::string> names_;
  /// What is wrong with the rows that were dropped as a title, unless a header follows them.
  std::string doubt_;
};

}  // namespace troupe::csv
