#include "api/overrides.hpp"

#include <algorithm>
#include <array>

#include "core/characters.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

constexpr std::array<std::string_view, 5> fields_of_a_range = {"min", "max", "scale", "integer", "values"};

/// A table whose key "value" holds the text as TOML or, if it is not valid TOML, as a string.
toml::table parse_value(const std::string& text) {
  try {
    toml::table parsed = toml::parse("value = " + text);
    if (parsed.size() == 1) return parsed;
  } catch (const toml::parse_error&) {  // NOLINT(bugprone-empty-catch): it is a string
  }
  return toml::table{{"value", text}};
}

/// Whether it is a table that an unquoted name has made.
bool is_prefix(const toml::node& value) {
  const toml::table* inner = value.as_table();
  return inner != nullptr && !inner->empty() &&
         std::ranges::none_of(fields_of_a_range, [&](std::string_view field) { return inner->contains(field); });
}

void add_settings(const toml::table& table, const std::string& prefix, toml::table& joined) {
  for (const auto& [key, value] : table) {
    const std::string name = prefix + std::string(key.str());
    if (is_prefix(value)) {
      add_settings(*value.as_table(), name + ".", joined);
    } else {
      require(joined.insert(name, value).second, "the setting {} is given twice", name);
    }
  }
}

void join_names_in(toml::table* table) {
  if (table == nullptr) return;
  bool is_joined = true;
  for (const auto& [key, value] : *table) is_joined &= !is_prefix(value);
  // Copies forget the lines that errors name.
  if (is_joined) return;
  toml::table joined;
  add_settings(*table, "", joined);
  *table = std::move(joined);
}

toml::path path_of(std::string_view key) {
  constexpr std::string_view search = "topology.search.";
  std::size_t start = std::string_view::npos;
  if (key.starts_with(search)) start = search.size() - 1;
  if (key.starts_with("changes.")) start = key.find('.', key.find('.') + 1);
  if (start == std::string_view::npos) return toml::path(key);
  std::string name(key.substr(start + 1));
  std::erase_if(name, [](char letter) { return letter == '"' || letter == '\''; });
  const std::size_t dot = name.rfind('.');
  const bool has_field = dot != std::string::npos && std::ranges::count(fields_of_a_range, name.substr(dot + 1)) > 0;
  // The name's place is held by a plain key, as the parser would cut it up.
  toml::path path(fmt::format("{}.name{}", key.substr(0, start), has_field ? name.substr(dot) : ""));
  path[path.size() - (has_field ? 2 : 1)] = std::string_view(name).substr(0, has_field ? dot : name.size());
  return path;
}

// toml++ limits the nesting of values, but not of dotted keys, and recurses over both.
void require_shallow_keys(std::string_view text, std::string_view name) {
  constexpr std::ptrdiff_t most_dots = 256;
  std::ptrdiff_t dots = 0;
  for (const char letter : text) {
    if (letter == '\n' || letter == ',') dots = 0;
    if (letter == '.' && ++dots > most_dots) reject("{}: a key has more than {} parts", name, most_dots);
  }
}

}  // namespace

toml::table parse_toml(std::string_view text, const std::string& name) {
  require(text.size() <= most_toml_bytes, "{}: a job file can have at most 1 MiB", name);
  require_shallow_keys(text, name);
  try {
    return toml::parse(text, name);
  } catch (const toml::parse_error& error) {
    reject("{}:{}:{}: {}", name, error.source().begin.line, error.source().begin.column, error.description());
  }
}

void join_setting_names(toml::table& root) {
  join_names_in(root["topology"]["search"].as_table());
  if (toml::table* changes = root["changes"].as_table()) {
    for (auto&& [step, values] : *changes) join_names_in(values.as_table());
  }
}

std::vector<std::string> overrides_for(const SearchSpace& search, const Hyperparameters& settings) {
  std::vector<std::string> overrides;
  for (const auto& [name, value] : settings) {
    const auto searched = search.find(name);
    const bool is_choice = searched != search.end() && !searched->second.choices.empty();
    overrides.push_back(
        fmt::format("{}={}", name,
                    is_choice ? searched->second.choices.at(static_cast<std::size_t>(value)) : fmt::to_string(value)));
  }
  return overrides;
}

void apply_override(toml::table& root, std::string_view assignment) {
  const std::size_t equals = assignment.find('=');
  require(equals != std::string_view::npos, "the override \"{}\" is not of the form KEY=VALUE", assignment);
  require_shallow_keys(assignment, "an override");
  const std::string_view key = trimmed(assignment.substr(0, equals), " ");
  const toml::path path = path_of(key);
  require(!path.empty(), "the override's key \"{}\" is not valid", key);
  toml::node* parent = &root;
  for (std::size_t i = 0; i + 1 < path.size() && parent != nullptr; ++i) {
    if (path[i].type() == toml::path_component_type::array_index) {
      parent = parent->is_array() ? parent->as_array()->get(path[i].index()) : nullptr;
    } else if (toml::table* table = parent->as_table()) {
      // Setting an option of a listener that was just `true` or `false` turns it on.
      if ((*table)[path[i].key()].is_boolean()) table->erase(path[i].key());
      parent = &table->emplace<toml::table>(path[i].key()).first->second;
    } else {
      parent = nullptr;
    }
  }
  const toml::table parsed = parse_value(std::string(trimmed(assignment.substr(equals + 1), " ")));
  const toml::path_component& last = path[path.size() - 1];
  if (last.type() == toml::path_component_type::key) {
    require(parent != nullptr && parent->is_table(), "cannot set {}: the job has no table {}", key,
            path.parent().str());
    parent->as_table()->insert_or_assign(last.key(), *parsed.get("value"));
  } else {
    toml::array* list = parent == nullptr ? nullptr : parent->as_array();
    require(list != nullptr && last.index() < list->size(), "cannot set {}: the job has no such entry", key);
    list->replace(list->cbegin() + static_cast<std::ptrdiff_t>(last.index()), *parsed.get("value"));
  }
  join_setting_names(root);
}

}  // namespace troupe
