#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <sstream>

#include "api/toml_section.hpp"
#include "core/characters.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

// The public header keeps toml++ out of sight behind JobSection::Value.
const toml::node& node_of(const JobSection::Value* value) { return *reinterpret_cast<const toml::node*>(value); }
const JobSection::Value* value_of(const toml::node* node) { return reinterpret_cast<const JobSection::Value*>(node); }

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      diagonal =
          std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == to[i - 1] ? 0 : 1)}));
    }
  }
  return row.back();
}

std::string_view nearest(std::string_view name, const JobSection::Names& known) {
  const std::string lower = lower_case(name);
  // "batch_size" means "batch", however few letters "seed" has.
  return *std::ranges::min_element(known, {}, [&](std::string_view candidate) {
    return std::pair(!lower.starts_with(candidate) && !candidate.starts_with(lower), edit_distance(lower, candidate));
  });
}

/// toml++ breaks long lists into lines, and writes a table as a file.
std::string on_one_line(const toml::node& node) {
  std::vector<std::string> parts;
  if (const toml::array* list = node.as_array()) {
    for (const toml::node& element : *list) parts.push_back(on_one_line(element));
    return fmt::format("[{}]", fmt::join(parts, ", "));
  }
  if (const toml::table* table = node.as_table()) {
    for (const auto& [key, value] : *table)
      parts.push_back(on_one_line(toml::value(std::string(key.str()))) + " = " + on_one_line(value));
    return fmt::format("{{{}}}", fmt::join(parts, ", "));
  }
  std::ostringstream text;
  text << toml::toml_formatter(node, toml::format_flags::allow_unicode_strings);
  return text.str();
}

}  // namespace

JobSection section_of(const toml::table& table) { return JobSection(value_of(&table)); }

const JobSection::Value* JobSection::find(std::string_view key) const {
  return table_ == nullptr ? nullptr : value_of(node_of(table_).as_table()->get(key));
}

bool JobSection::has_table(std::string_view key) const { return has(key) && node_of(find(key)).is_table(); }

bool JobSection::has_list(std::string_view key) const { return has(key) && node_of(find(key)).is_array(); }

std::vector<const JobSection::Value*> JobSection::elements(const Value* list, std::string_view key,
                                                           std::string_view expected) const {
  if (!node_of(list).is_array()) refuse_type(list, key, expected);
  std::vector<const Value*> values;
  for (const toml::node& element : *node_of(list).as_array()) values.push_back(value_of(&element));
  return values;
}

void JobSection::refuse(const Value* found, std::string_view key, std::string_view problem) const {
  const toml::source_region source = found == nullptr ? toml::source_region() : node_of(found).source();
  const std::string place = source.path ? fmt::format("{}:{}: ", *source.path, source.begin.line) : "";
  reject("{}{}{} {}", place, prefix_, key, problem);
}

void JobSection::refuse_type(const Value* found, std::string_view key, std::string_view expected) const {
  const toml::node& node = node_of(found);
  std::ostringstream text;
  if (node.is_value()) {
    text << toml::toml_formatter(node);
  } else {
    text << (node.is_array() ? "a list" : "a table");
  }
  refuse(found, key, fmt::format("must be {}, not {}", expected, text.str()));
}

bool JobSection::has_numbers(std::string_view key) const {
  return has_list(key) && std::ranges::all_of(*node_of(find(key)).as_array(), &toml::node::is_number);
}

std::vector<std::string> JobSection::as_toml(std::string_view key) const {
  std::vector<std::string> entries;
  for (const Value* element : elements(find(key), key, "a list")) entries.push_back(on_one_line(node_of(element)));
  return entries;
}

JobSection::Names JobSection::keys() const {
  Names names;
  if (table_ == nullptr) return names;
  for (const auto& [key, value] : *node_of(table_).as_table()) names.push_back(key.str());
  return names;
}

void JobSection::allow(const Names& keys) const {
  if (table_ == nullptr) return;
  for (const auto& [key, node] : *node_of(table_).as_table()) {
    if (std::ranges::count(keys, key.str()) > 0) continue;
    refuse(value_of(&node), key.str(),
           fmt::format("is not a known key; did you mean {}{}? The keys here are: {}", prefix_,
                       nearest(key.str(), keys), fmt::join(keys, ", ")));
  }
}

JobSection JobSection::section(std::string_view key) const {
  if (has(key) && !has_table(key)) refuse_type(find(key), key, "a table");
  return JobSection(find(key), fmt::format("{}{}.", prefix_, key));
}

std::vector<JobSection> JobSection::sections(std::string_view key) const {
  std::vector<JobSection> sections;
  if (!has(key)) return sections;
  for (const Value* element : elements(find(key), key, "a list of tables")) {
    const std::string name = fmt::format("{}[{}]", key, sections.size());
    if (!node_of(element).is_table()) refuse_type(element, name, "a table");
    sections.emplace_back(element, fmt::format("{}{}.", prefix_, name));
  }
  return sections;
}

std::optional<bool> JobSection::as_switch(std::string_view key) const {
  return has(key) ? node_of(find(key)).value_exact<bool>() : std::nullopt;
}

std::string_view JobSection::choice(std::string_view key, const Names& choices, std::string_view fallback) const {
  if (!has(key) && !fallback.empty()) return fallback;
  if (!has(key)) refuse(table_, key, fmt::format("is missing; it can be: {}", fmt::join(choices, ", ")));
  const auto given = required<std::string>(key);
  const auto found = std::ranges::find(choices, lower_case(given));
  if (found != choices.end()) return *found;
  refuse(key, fmt::format("cannot be \"{}\"; did you mean \"{}\"? It can be: {}", given, nearest(given, choices),
                          fmt::join(choices, ", ")));
}

void JobSection::convert(const Value* found, std::string_view key, bool& value) const {
  if (!node_of(found).is_boolean()) refuse_type(found, key, "true or false");
  value = node_of(found).as_boolean()->get();
}

void JobSection::convert(const Value* found, std::string_view key, double& value) const {
  const std::optional<double> number = node_of(found).value<double>();
  if (!number || std::isnan(*number)) refuse_type(found, key, "a number");
  value = *number;
}

void JobSection::convert(const Value* found, std::string_view key, std::uint64_t& value) const {
  // People write 1e6 for a million.
  const double real = node_of(found).value_exact<double>().value_or(-1);
  const bool is_whole = real >= 0 && real <= 0x1p53 && real == std::floor(real);
  const std::int64_t number =
      node_of(found).value_exact<std::int64_t>().value_or(is_whole ? static_cast<std::int64_t>(real) : -1);
  if (number < 0) refuse_type(found, key, "a whole number, at least 0");
  value = static_cast<std::uint64_t>(number);
}

void JobSection::convert(const Value* found, std::string_view key, std::uint32_t& value) const {
  std::uint64_t wide = 0;
  convert(found, key, wide);
  if (wide > std::numeric_limits<std::uint32_t>::max()) refuse_type(found, key, "below 2^32");
  value = static_cast<std::uint32_t>(wide);
}

void JobSection::convert(const Value* found, std::string_view key, std::int64_t& value) const {
  if (!node_of(found).is_integer()) refuse_type(found, key, "a whole number");
  value = node_of(found).as_integer()->get();
}

void JobSection::convert(const Value* found, std::string_view key, std::string& value) const {
  if (!node_of(found).is_string()) refuse_type(found, key, "text in quotes");
  value = node_of(found).as_string()->get();
}

void JobSection::convert(const Value* found, std::string_view key,
                         std::variant<std::int64_t, std::string>& value) const {
  if (node_of(found).is_string()) return convert(found, key, value.emplace<std::string>());
  if (!node_of(found).is_integer()) refuse_type(found, key, "a name in quotes or a whole number");
  value = node_of(found).as_integer()->get();
}

}  // namespace troupe
