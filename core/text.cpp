#include "core/text.hpp"

#include <fmt/format.h>

#include <array>
#include <system_error>

namespace troupe {

std::string to_text(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string to_text(const Schema& schema) {
  constexpr std::array type_names = {"dense", "integer", "keys"};
  std::vector<std::string> columns;
  for (const Column& column : schema) {
    columns.push_back(fmt::format("{}: {} {}", column.name, type_names.at(static_cast<std::size_t>(column.type)),
                                  to_text(column.shape)));
  }
  return columns.empty() ? "no columns" : fmt::to_string(fmt::join(columns, ", "));
}

std::string to_text(const std::vector<Table>& tables) {
  std::string text;
  for (const Table& table : tables)
    text += fmt::format("{}{} (width {})", text.empty() ? "" : ", ", table.name, table.width);
  return tables.empty() ? "no tables" : text;
}

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string system_message(int code) { return std::generic_category().message(code); }

std::optional<std::string> difference(const Settings& ours, std::string_view ours_name, const Settings& theirs,
                                      std::string_view theirs_name) {
  const auto value = [](const Settings& settings, const std::string& key) {
    const auto found = settings.find(key);
    return found == settings.end() ? "not set" : found->second;
  };
  Settings all = ours;
  all.insert(theirs.begin(), theirs.end());
  std::vector<std::string> differences;
  for (const auto& [key, unused] : all) {
    if (value(ours, key) == value(theirs, key)) continue;
    differences.push_back(
        fmt::format("{} is {} in {} but {} in {}", key, value(ours, key), ours_name, value(theirs, key), theirs_name));
  }
  if (differences.empty()) return std::nullopt;
  return fmt::to_string(fmt::join(differences, "; "));
}

}  // namespace troupe
