#include "storage/csv/decimal_mark.hpp"

#include "storage/csv/cells.hpp"

namespace troupe::csv {
namespace {

struct Marks {
  Marks(const Sheet& sheet, std::size_t column) {
    for (std::size_t row = 0; row < sheet.rows(); ++row) {
      const std::string_view cell = sheet.cell(row, column);
      if (cell.find_first_of(".,") == std::string_view::npos) continue;
      const bool with_point = number_in(cell, '.').has_value();
      const bool with_comma = number_in(cell, ',').has_value();
      points += with_point && !with_comma ? 1 : 0;
      commas += with_comma && !with_point ? 1 : 0;
      if (with_point && with_comma) doubtful_rows.push_back(row);
    }
  }

  std::size_t points = 0;
  std::size_t commas = 0;
  std::vector<std::size_t> doubtful_rows;
};

}  // namespace

std::optional<char> decimal_mark_of(const Sheet& sheet, const std::vector<std::size_t>& columns,
                                    std::optional<char> fitted) {
  std::vector<Marks> all;
  std::size_t points = 0;
  std::size_t commas = 0;
  for (const std::size_t column : columns) {
    points += all.emplace_back(sheet, column).points;
    commas += all.back().commas;
  }
  // Where commas separate the cells they are hardly decimal marks, and where semicolons do they mostly are.
  const char expected = fitted.value_or(sheet.separator() == ';' ? ',' : '.');
  const char commonest = commas > points ? ',' : '.';
  const char mark = points + commas > 0 ? commonest : expected;
  bool has_marks = fitted || points + commas > 0;
  const bool is_vouched_for = has_marks && mark == expected;
  for (std::size_t i = 0; i < columns.size() && !is_vouched_for; ++i) {
    const bool has_own_evidence = (mark == '.' ? all[i].points : all[i].commas) > 0;
    for (const std::size_t row : all[i].doubtful_rows) {
      const bool has_thousands = sheet.cell(row, columns[i]).find(mark) == std::string_view::npos;
      if (fitted || (has_thousands && !has_own_evidence))
        sheet.refuse(row, columns[i], "may have decimals or thousands; set `decimal_mark`");
      has_marks = true;
    }
  }
  return has_marks ? std::optional(mark) : std::nullopt;
}

}  // namespace troupe::csv
