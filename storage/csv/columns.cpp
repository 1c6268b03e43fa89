#include "storage/csv/columns.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/threads.hpp"
#include "storage/csv/cells.hpp"
#include "storage/csv/header.hpp"
#include "storage/csv/identifiers.hpp"
#include "storage/csv/kinds.hpp"

namespace troupe::csv {
namespace {

Feature feature_at(const Sheet& sheet, std::size_t column, Kind kind) {
  return {.name = std::string(sheet.name(column)), .position = column, .kind = kind};
}

Feature label_at(const Sheet& sheet, std::size_t column, bool is_number) {
  Feature label = feature_at(sheet, column, is_number ? Kind::number : Kind::category);
  if (is_number) label.unit = unit_of(sheet, column);
  return label;
}

/// Where no other column is left, free text and a count are what the label is to be learnt from.
void take_back(Coding& coding, const Sheet& sheet, const std::set<std::size_t>& counts) {
  std::erase_if(coding.identifiers, [&](std::size_t column) {
    const bool is_count =
        counts.contains(column) && !may_be_named_as_code(sheet.name(column)) && !is_named_as_index(sheet, column);
    if (!is_count && !is_free_text(sheet, column)) return false;
    coding.features.push_back(feature_at(sheet, column, is_count ? Kind::number : Kind::words));
    return true;
  });
  if (!coding.features.empty()) return;
  if (coding.identifiers.empty()) sheet.refuse("no column is left for the model to read");
  sheet.refuse(
      fmt::format("no column is left for the model to read, since {} has another value in most rows, as an "
                  "identifier does; to read it all the same, list it in `categories`",
                  sheet.column_text(coding.identifiers[0])));
}

}  // namespace

void refuse_totals(const Sheet& sheet) {
  const std::size_t last = sheet.rows() - 1;
  std::size_t column = 0;
  while (column < sheet.columns() && sheet.cell(last, column).empty()) ++column;
  const std::string_view cell = sheet.cell(last, column);
  if (column + 1 >= sheet.columns() || !is_word(cell, {"total", "total:", "totals", "grand total", "sum"})) return;
  for (std::size_t row = 0; row < last; ++row) {
    if (sheet.cell(row, column) == cell) return;
  }
  sheet.refuse(last, column, "begins a row of totals, which is no sample; remove it");
}

void take_header(Sheet& sheet, const CsvOptions& options) {
  if (sheet.rows() == 0) sheet.refuse("it has no rows");
  if (sheet.columns() < 2) sheet.refuse("it has only one column; if the separator is unusual, set `separator`");
  const auto is_name = [](const CsvColumn& column) { return std::holds_alternative<std::string>(column); };
  const bool uses_names = is_name(options.label) || std::ranges::any_of(options.ignore, is_name) ||
                          std::ranges::any_of(options.categories, is_name);
  sheet.take_header(options.layout.header ? *options.layout.header : uses_names || has_header(sheet));
  if (sheet.rows() == 0) sheet.refuse("it has a header but no rows");
  refuse_totals(sheet);
}

std::set<std::size_t> positions_of(const Sheet& sheet, const std::vector<CsvColumn>& columns) {
  std::set<std::size_t> positions;
  for (const CsvColumn& column : columns) positions.insert(position_of(sheet, column));
  return positions;
}

Coding choose_columns(const Sheet& sheet, const CsvOptions& options) {
  Coding coding{.label = label_at(sheet, position_of(sheet, options.label), options.regression),
                .columns = sheet.columns(),
                .header = sheet.names(),
                .separator = sheet.separator()};
  const std::set<std::size_t> ignored = positions_of(sheet, options.ignore);
  const std::set<std::size_t> listed = positions_of(sheet, options.categories);
  const auto is_input = [&](std::size_t column) {
    return column != coding.label.position && !ignored.contains(column);
  };
  std::vector<std::pair<Feature, std::optional<Unused>>> choices(sheet.columns());
  for_each_on_all_cores(sheet.columns(), sheet.size(), [&](std::size_t column) {
    auto& [feature, unused] = choices[column];
    feature = feature_at(sheet, column, listed.contains(column) ? Kind::category : Kind::number);
    if (is_input(column) && !listed.contains(column)) unused = choose_kind(sheet, feature);
  });
  std::set<std::size_t> counts;
  for (auto& [feature, unused] : choices) {
    const std::size_t column = feature.position;
    if (!unused && is_input(column)) coding.features.push_back(std::move(feature));
    if (unused == Unused::index) counts.insert(column);
    if (unused && unused != Unused::blank) coding.identifiers.push_back(column);
  }
  if (coding.features.empty()) take_back(coding, sheet, counts);
  return coding;
}

CsvOptions with_choices_of(const Coding& earlier, const Sheet& sheet, CsvOptions options) {
  if (sheet.names().empty()) {
    if (options.label == CsvOptions().label && sheet.columns() == earlier.columns)
      options.label = static_cast<std::int64_t>(earlier.label.position);
    return options;
  }
  const auto header = header_of(sheet);
  if (options.label == CsvOptions().label && header.contains(folded(earlier.label.name)))
    options.label = earlier.label.name;
  if (!options.ignore.empty()) return options;
  for (std::size_t column = 0; column < earlier.header.size(); ++column) {
    const bool was_ignored = column != earlier.label.position && std::ranges::count(earlier.identifiers, column) == 0 &&
                             std::ranges::count(earlier.features, column, &Feature::position) == 0;
    const std::string& name = earlier.header[column];
    if (was_ignored && !name.empty() && header.contains(folded(name))) options.ignore.emplace_back(name);
  }
  return options;
}

void keep_label(Coding& coding, const Coding& earlier) {
  Feature label = earlier.label;
  label.name = coding.label.name;
  label.position = coding.label.position;
  coding.label = std::move(label);
  coding.classes = earlier.classes;
  coding.standardizes_label = earlier.standardizes_label;
}

void choose_new_label(Coding& coding, const Sheet& sheet, const CsvOptions& options) {
  const bool keeps_column = options.label == CsvOptions().label &&
                            (sheet.names().empty() || header_of(sheet).contains(folded(coding.label.name)));
  const CsvColumn old =
      sheet.names().empty() ? CsvColumn(static_cast<std::int64_t>(coding.label.position)) : coding.label.name;
  coding.label = label_at(sheet, position_of(sheet, keeps_column ? old : options.label), options.regression);
  if (std::ranges::count(coding.features, coding.label.position, &Feature::position) > 0)
    sheet.refuse(fmt::format("the label, {}, is an input of the saved model; set `label`",
                             sheet.column_text(coding.label.position)));
  // The coding now describes this file.
  if (coding.header != sheet.names() || coding.columns != sheet.columns()) coding.identifiers.clear();
  std::erase(coding.identifiers, coding.label.position);
  coding.columns = sheet.columns();
  coding.header = sheet.names();
}

}  // namespace troupe::csv
