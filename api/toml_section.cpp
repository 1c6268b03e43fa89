#include "api/toml_section.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <sstream>

#include "core/check.hpp"

namespace troupe {
namespace {

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = std::tolower(letter, std::locale::classic());
  return lower;
}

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

std::string_view nearest(std::string_view name, const Section::Names& known) {
  const std::string lower = lower_case(name);
  // "batch_size" means "batch", however few letters "seed" has.
  return *std::ranges::min_element(known, {}, [&](std::string_view candidate) {
    return std::pair(!lower.starts_with(candidate) && !candidate.starts_with(lower), edit_distance(lower, candidate));
  });
}

}  // namespace

void Section::refuse(const toml::node* node, std::string_view key, std::string_view problem) const {
  const bool has_place = node != nullptr && node->source().path;
  const std::string place = has_place ? fmt::format("{}:{}: ", *node->source().path, node->source().begin.line) : "";
  reject("{}{}{} {}", place, prefix_, key, problem);
}

void Section::refuse_type(const toml::node& node, std::string_view key, std::string_view expected) const {
  std::ostringstream found;
  if (node.is_value()) {
    found << toml::toml_formatter(node);
  } else {
    found << (node.is_array() ? "a list" : "a table");
  }
  refuse(&node, key, fmt::format("must be {}, not {}", expected, found.str()));
}

Section::Names Section::keys() const {
  Names names;
  if (table_ == nullptr) return names;
  for (const auto& [key, value] : *table_) names.push_back(key.str());
  return names;
}

void Section::allow(const Names& keys) const {
  if (table_ == nullptr) return;
  for (const auto& [key, node] : *table_) {
    if (std::ranges::count(keys, key.str()) > 0) continue;
    refuse(&node, key.str(),
           fmt::format("is not a known key; did you mean {}{}? The keys here are: {}", prefix_,
                       nearest(key.str(), keys), fmt::join(keys, ", ")));
  }
}

Section Section::section(std::string_view key) const {
  const toml::node* node = find(key);
  if (node != nullptr && !node->is_table()) refuse_type(*node, key, "a table");
  return Section(node == nullptr ? nullptr : node->as_table(), fmt::format("{}{}.", prefix_, key));
}

std::vector<Section> Section::sections(std::string_view key) const {
  std::vector<Section> sections;
  const toml::node* node = find(key);
  if (node == nullptr) return sections;
  if (!node->is_array()) refuse_type(*node, key, "a list of tables");
  for (const toml::node& element : *node->as_array()) {
    const std::string name = fmt::format("{}[{}]", key, sections.size());
    if (!element.is_table()) refuse_type(element, name, "a table");
    sections.emplace_back(element.as_table(), fmt::format("{}{}.", prefix_, name));
  }
  return sections;
}

std::optional<bool> Section::as_switch(std::string_view key) const {
  return has(key) ? find(key)->value_exact<bool>() : std::nullopt;
}

std::string_view Section::choice(std::string_view key, const Names& choices, std::string_view fallback) const {
  if (!has(key) && !fallback.empty()) return fallback;
  if (!has(key)) refuse(table_, key, fmt::format("is missing; it can be: {}", fmt::join(choices, ", ")));
  const auto given = required<std::string>(key);
  const auto found = std::ranges::find(choices, lower_case(given));
  if (found != choices.end()) return *found;
  refuse(key, fmt::format("cannot be \"{}\"; did you mean \"{}\"? It can be: {}", given, nearest(given, choices),
                          fmt::join(choices, ", ")));
}

void Section::convert(const toml::node& node, std::string_view key, bool& value) const {
  if (!node.is_boolean()) refuse_type(node, key, "true or false");
  value = node.as_boolean()->get();
}

void Section::convert(const toml::node& node, std::string_view key, double& value) const {
  const std::optional<double> number = node.value<double>();
  if (!number || std::isnan(*number)) refuse_type(node, key, "a number");
  value = *number;
}

void Section::convert(const toml::node& node, std::string_view key, std::uint64_t& value) const {
  // People write 1e6 for a million.
  const double real = node.value_exact<double>().value_or(-1);
  const bool is_whole = real >= 0 && real <= 0x1p53 && real == std::floor(real);
  const std::int64_t number =
      node.value_exact<std::int64_t>().value_or(is_whole ? static_cast<std::int64_t>(real) : -1);
  if (number < 0) refuse_type(node, key, "a whole number, at least 0");
  value = static_cast<std::uint64_t>(number);
}

void Section::convert(const toml::node& node, std::string_view key, std::uint32_t& value) const {
  std::uint64_t wide = 0;
  convert(node, key, wide);
  if (wide > std::numeric_limits<std::uint32_t>::max()) refuse_type(node, key, "below 2^32");
  value = static_cast<std::uint32_t>(wide);
}

void Section::convert(const toml::node& node, std::string_view key, std::int64_t& value) const {
  if (!node.is_integer()) refuse_type(node, key, "a whole number");
  value = node.as_integer()->get();
}

void Section::convert(const toml::node& node, std::string_view key, std::string& value) const {
  if (!node.is_string()) refuse_type(node, key, "text in quotes");
  value = node.as_string()->get();
}

void Section::convert(const toml::node& node, std::string_view key,
                      std::variant<std::int64_t, std::string>& value) const {
  if (node.is_string()) return convert(node, key, value.emplace<std::string>());
  if (!node.is_integer()) refuse_type(node, key, "a name in quotes or a whole number");
  value = node.as_integer()->get();
}

}  // namespace troupe
