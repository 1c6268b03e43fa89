#include "storage/csv/marks.hpp"

#include "core/check.hpp"
#include "core/threads.hpp"
#include "storage/csv/amounts.hpp"
#include "storage/csv/cells.hpp"
#include "storage/csv/dates.hpp"

namespace troupe::csv {
namespace {

struct Marks {
  Marks() = default;
  Marks(const Sheet& sheet, std::size_t column) {
    for (std::size_t row = 0; row < sheet.rows(); ++row) {
      // Only a point before three digits may be one of thousands.
      if (const std::optional<std::size_t> decimals = sheet.decimals(row, column); decimals && decimals != 3) {
        points += decimals > 0 ? 1 : 0;
        continue;
      }
      const std::string_view cell = sheet.cell(row, column);
      if (cell.find_first_of(".,") == std::string_view::npos) continue;
      bool with_point = number_in(cell, '.').has_value();
      bool with_comma = number_in(cell, ',').has_value();
      if (const std::optional<Amount> amount = with_point || with_comma ? std::nullopt : amount_in(cell)) {
        with_point = amount->value('.').has_value();
        // "$180,000" has thousands.
        const bool has_thousands =
            with_point && amount->groups_with_commas() && cell.find(',') != std::string_view::npos;
        with_comma = amount->value(',') && !has_thousands;
      }
      points += with_point && !with_comma ? 1 : 0;
      commas += with_comma && !with_point ? 1 : 0;
      if (with_point && with_comma) doubtful_rows.push_back(row);
    }
  }

  std::size_t points = 0;
  std::size_t commas = 0;
  std::vector<std::size_t> doubtful_rows;
};

/// Nothing if no number has a mark. `fitted` is the mark of a training file that was saved as this one is.
std::optional<char> decimal_mark_of(const Sheet& sheet, const std::vector<std::size_t>& columns,
                                    std::optional<char> fitted) {
  std::vector<Marks> all(columns.size());
  for_each_on_all_cores(columns.size(), sheet.size(), [&](std::size_t i) { all[i] = Marks(sheet, columns[i]); });
  std::size_t points = 0;
  std::size_t commas = 0;
  for (const Marks& marks : all) {
    points += marks.points;
    commas += marks.commas;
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

void settle_day_first(Feature& feature, const Sheet& sheet) {
  std::optional<std::size_t> doubtful_row;
  for (std::size_t row = 0; row < sheet.rows(); ++row) {
    const std::string_view cell = sheet.cell(row, feature.position);
    const std::optional<double> with_day_first = date_in(cell, true);
    const std::optional<double> with_month_first = date_in(cell, false);
    if (with_day_first.has_value() != with_month_first.has_value()) {
      feature.day_first = with_day_first.has_value();
      return;
    }
    if (!doubtful_row && with_day_first != with_month_first) doubtful_row = row;
  }
  if (doubtful_row && !feature.day_first)
    sheet.refuse(*doubtful_row, feature.position, "may begin with the day or with the month; set `day_first`");
}

}  // namespace

void settle_marks(Coding& coding, const Sheet& sheet, const CsvLayout& layout, bool has_label) {
  std::vector<std::size_t> columns;
  for (Feature& feature : coding.features) {
    if (feature.kind == Kind::number) columns.push_back(feature.position);
    if (feature.kind != Kind::date) continue;
    if (layout.day_first) feature.day_first = layout.day_first;
    if (!layout.day_first) settle_day_first(feature, sheet);
  }
  if (has_label && coding.label.is_numeric()) columns.push_back(coding.label.position);
  std::optional<char> mark = layout.decimal_mark;
  require(!mark || mark == '.' || mark == ',', "csv: decimal_mark must be a point or a comma");
  const bool is_alike = coding.knows_decimal_mark && coding.separator == sheet.separator();
  if (!mark) mark = decimal_mark_of(sheet, columns, is_alike ? std::optional(coding.decimal_mark) : std::nullopt);
  coding.knows_decimal_mark = mark.has_value();
  coding.decimal_mark = mark.value_or(sheet.separator() == ';' ? ',' : '.');
}

}  // namespace troupe::csv
