#include "storage/csv/remarks.hpp"

#include <fmt/format.h>

#include <array>
#include <ranges>

#include "storage/csv/cells.hpp"
#include "storage/csv/dates.hpp"

namespace troupe::csv {
namespace {

constexpr std::size_t most_named = 40;

std::string name_of(const std::string& name, std::size_t position) {
  return name.empty() ? fmt::format("column {}", position) : quoted_cell(name);
}

std::string listed(const std::vector<std::string>& items, std::size_t most = most_named) {
  const std::string text = fmt::to_string(fmt::join(items | std::views::take(most), ", "));
  return items.size() > most ? fmt::format("{} and {} more", text, items.size() - most) : text;
}

std::string_view cycle_text(double seconds) {
  if (seconds == seconds_in_a_day) return "time of day";
  return seconds == 7 * seconds_in_a_day ? "day of the week" : "time of year";
}

std::string text_of(const Feature& feature) {
  std::vector<std::string> details;
  if (!feature.categories.empty()) details.push_back(fmt::to_string(feature.categories.size()));
  if (feature.rare_rows > 0) details.emplace_back("one input for all rare ones");
  if (!feature.unit.empty()) details.push_back("in " + quoted_cell(feature.unit));
  if (feature.day_first) details.emplace_back(*feature.day_first ? "day first" : "month first");
  for (const double cycle : feature.cycles) details.emplace_back(cycle_text(cycle));
  if (feature.marks_missing) details.emplace_back("with gaps");
  const std::string name = name_of(feature.name, feature.position);
  return details.empty() ? name : fmt::format("{} ({})", name, fmt::join(details, "; "));
}

std::string label_text(const Coding& coding) {
  const Feature& label = coding.label;
  if (label.is_numeric())
    return fmt::format("{}, a number{}", text_of(label), label.offset != 0 || label.scale != 1 ? ", standardized" : "");
  std::vector<std::string> classes;
  classes.reserve(coding.classes.size());
  for (const std::string& name : coding.classes) classes.push_back(quoted_cell(name));
  return fmt::format("{}, with the classes {}", name_of(label.name, label.position), listed(classes, 10));
}

}  // namespace

std::vector<std::string> remarks_on(const Coding& coding) {
  constexpr std::array headings = {"numbers", "dates", "times", "categories", "words", "constant, so without effect"};
  std::array<std::vector<std::string>, headings.size()> by_kind;
  std::vector<bool> is_named(coding.columns);
  is_named[coding.label.position] = true;
  for (const Feature& feature : coding.features) {
    const Kind kind = feature.has_one_value && !feature.marks_missing ? Kind::constant : feature.kind;
    by_kind.at(static_cast<std::size_t>(kind)).push_back(text_of(feature));
    is_named[feature.position] = true;
  }
  const auto name_at = [&](std::size_t column) {
    return name_of(coding.header.empty() ? "" : coding.header[column], column);
  };
  std::vector<std::string> identifiers;
  for (const std::size_t column : coding.identifiers) {
    identifiers.push_back(name_at(column));
    is_named[column] = true;
  }
  std::vector<std::string> others;
  for (std::size_t column = 0; column < coding.columns; ++column) {
    if (!is_named[column]) others.push_back(name_at(column));
  }

  std::vector<std::string> lines = {fmt::format("label: {}", label_text(coding))};
  const auto add = [&](std::string_view heading, const std::vector<std::string>& items) {
    if (!items.empty()) lines.push_back(fmt::format("{}: {}", heading, listed(items)));
  };
  for (std::size_t i = 0; i < headings.size(); ++i) add(headings.at(i), by_kind.at(i));
  add("left out as identifiers or free text", identifiers);
  add("left out as ignored or blank", others);
  return lines;
}

}  // namespace troupe::csv
