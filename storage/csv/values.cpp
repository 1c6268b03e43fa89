#include "storage/csv/values.hpp"

#include <fmt/format.h>

#include <cmath>
#include <limits>
#include <unordered_map>

#include "core/threads.hpp"
#include "storage/csv/amounts.hpp"
#include "storage/csv/cells.hpp"
#include "storage/csv/dates.hpp"

namespace troupe::csv {
namespace {

constexpr double gap = std::numeric_limits<double>::quiet_NaN();

/// A spreadsheet adds and drops a currency with a cell's format.
bool has_unit_of(const Feature& feature, const Amount& amount) {
  const std::string unit = amount.unit();
  return unit == feature.unit || unit.empty() || (feature.unit.empty() && amount.is_money());
}

double number_at(const Sheet& sheet, std::size_t row, const Feature& feature, char decimal_mark) {
  const std::size_t column = feature.position;
  const std::string_view cell = sheet.cell(row, column);
  const std::optional<std::size_t> decimals = sheet.decimals(row, column);
  std::optional<double> number =
      decimals && (decimal_mark == '.' || decimals == 0) ? parsed_as<double>(cell) : number_in(cell, decimal_mark);
  if (number && *number != 0 && feature.unit == "%")
    sheet.refuse(row, column, "may be a fraction or a percentage; write it with %, as the others are");
  if (!number) {
    if (is_gap(cell)) return gap;
    const std::optional<Amount> amount = amount_in(cell);
    if (amount && !feature.unit.empty() && !has_unit_of(feature, *amount))
      sheet.refuse(row, column, fmt::format("is not in this column's unit, {}", quoted_cell(feature.unit)));
    if (!amount || !has_unit_of(feature, *amount)) {
      sheet.refuse(row, column,
                   looks_numeric(cell) ? "is not a plain, finite number"
                                       : "is not a number; if this column holds categories, list it in `categories`");
    }
    number = amount->value(decimal_mark);
  }
  if (!number)
    sheet.refuse(row, column, fmt::format("is not a number, since this file's decimal mark is '{}'", decimal_mark));
  if (std::abs(*number) > std::numeric_limits<float>::max()) sheet.refuse(row, column, "is too large");
  return *number;
}

double seconds_at(const Sheet& sheet, std::size_t row, const Feature& feature) {
  const std::string_view cell = sheet.cell(row, feature.position);
  const bool day_first = feature.day_first.value_or(false);
  if (const auto seconds = feature.kind == Kind::time ? time_in(cell) : date_in(cell, day_first)) return *seconds;
  if (is_gap(cell)) return gap;
  if (feature.kind == Kind::time) sheet.refuse(row, feature.position, "is not a time, such as 09:30");
  sheet.refuse(row, feature.position,
               is_date(cell)
                   ? fmt::format("is not a date, since this column has the {} first", day_first ? "day" : "month")
                   : "is not a date, such as 2024-01-21");
}

}  // namespace

Values::Values(const Sheet& sheet, std::span<const std::size_t> rows, const Feature& feature, char decimal_mark) {
  if (feature.kind == Kind::constant) return;
  if (feature.is_numeric()) {
    numbers.reserve(rows.size());
    for (const std::size_t row : rows) {
      numbers.push_back(feature.kind == Kind::number ? number_at(sheet, row, feature, decimal_mark)
                                                     : seconds_at(sheet, row, feature));
    }
    return;
  }
  std::unordered_map<std::string_view, std::uint32_t> known;
  text_of_row.reserve(rows.size());
  for (const std::size_t row : rows) {
    const auto [entry, is_new] =
        known.try_emplace(sheet.cell(row, feature.position), static_cast<std::uint32_t>(texts.size()));
    if (is_new) texts.push_back(entry->first);
    text_of_row.push_back(entry->second);
  }
}

Table::Table(const Sheet& cells, std::vector<std::size_t> sheet_rows, const Coding& coding, bool has_label)
    : sheet(cells), rows(std::move(sheet_rows)), features(coding.features.size()) {
  for_each_on_all_cores(features.size() + (has_label ? 1 : 0), sheet.size(), [&](std::size_t i) {
    if (i == features.size()) return void(label.emplace(sheet, rows, coding.label, coding.decimal_mark));
    features[i] = Values(sheet, rows, coding.features[i], coding.decimal_mark);
  });
}

bool is_value_of(const Feature& feature, std::string_view cell) {
  if (feature.kind == Kind::date) return is_date(cell);
  if (feature.kind == Kind::time) return time_in(cell).has_value();
  const std::optional<Amount> amount = amount_in(cell);
  return looks_numeric(cell) || (amount && has_unit_of(feature, *amount));
}

}  // namespace troupe::csv
