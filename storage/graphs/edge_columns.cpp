#include "storage/graphs/edge_columns.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "core/characters.hpp"
#include "core/check.hpp"
#include "storage/text/lines.hpp"

namespace troupe {
namespace {

enum class Role : std::uint8_t { from, to, weight, index, other_fact, unknown };

std::string folded(std::string_view written) {
  std::string name;
  for (const char letter : written) {
    if (is_letter(letter) || is_digit(letter) || !is_ascii(letter)) name += lower(letter);
  }
  return name;
}

Role role_of(std::string_view written) {
  std::string name = folded(written);
  const auto is_one_of = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, name) > 0;
  };
  if (name.starts_with("unnamed") || is_one_of({"", "id", "index", "idx", "rowid", "edge", "edgeid", "eid"}))
    return Role::index;
  if (is_one_of({"weight", "weights", "edgeweight"})) return Role::weight;
  if (is_one_of({"time", "timestamp", "ts", "date", "year", "type", "edgetype", "label", "key", "relation"}))
    return Role::other_fact;
  // As in "FromNodeId" and "source_id".
  for (const std::string_view suffix : {"id", "node", "vertex"}) {
    if (name.ends_with(suffix)) name.resize(name.size() - suffix.size());
  }
  if (is_one_of({"source", "src", "from", "origin"})) return Role::from;
  return is_one_of({"target", "dst", "dest", "destination", "to", "tgt"}) ? Role::to : Role::unknown;
}

bool is_number(std::string_view cell) {
  double number = 0;
  if (cell.starts_with('+')) cell.remove_prefix(1);
  const char* end = std::to_address(cell.end());
  return !cell.empty() && std::from_chars(std::to_address(cell.begin()), end, number).ptr == end;
}

bool is_name(std::string_view cell) { return !cell.empty() && std::isalpha(static_cast<unsigned char>(cell[0])) != 0; }

std::string_view bare(std::string_view cell) {
  cell = trimmed(cell, " \t");
  return cell.size() > 1 && cell.starts_with('"') && cell.ends_with('"') ? cell.substr(1, cell.size() - 2) : cell;
}

std::vector<std::string_view> split_at(std::string_view line, char separator) {
  std::vector<std::string_view> cells;
  bool is_quoted = false;
  for (std::size_t begin = 0, end = 0; end <= line.size(); ++end) {
    if (end < line.size() && line[end] == '"') is_quoted = !is_quoted;
    if (end < line.size() && (is_quoted || line[end] != separator)) continue;
    if (end > begin || separator != ' ') cells.push_back(bare(line.substr(begin, end - begin)));
    begin = end + 1;
  }
  return cells;
}

/// The columns that have that role.
std::vector<std::size_t> columns_for(Role role, std::span<const std::string_view> header) {
  std::vector<std::size_t> columns;
  for (std::size_t i = 0; i < header.size(); ++i) {
    if (role_of(header[i]) == role) columns.push_back(i);
  }
  return columns;
}

/// Without known names, the nodes are the first two columns that can be nodes.
std::pair<std::size_t, std::size_t> ends_in(std::span<const std::string_view> header) {
  if (names_both_ends(header)) return {columns_for(Role::from, header)[0], columns_for(Role::to, header)[0]};
  std::vector<std::size_t> nodes;
  for (std::size_t i = 0; i < header.size(); ++i) {
    const Role role = role_of(header[i]);
    if (role == Role::from || role == Role::to || role == Role::unknown) nodes.push_back(i);
  }
  if (nodes.size() < 2) {
    const std::size_t first = header.size() > 2 && header[0].empty() ? 1 : 0;
    return {first, first + 1};
  }
  // "id,friend,count" may be an index and two nodes, or two nodes and a weight.
  const bool is_id = folded(header[0]) == "id" || folded(header[0]) == "index" || folded(header[0]) == "idx";
  const bool is_pair = header[nodes[0]].substr(0, 3) == header[nodes[1]].substr(0, 3);
  require(!is_id || is_pair || !columns_for(Role::weight, header).empty(),
          "{} may number the edges or be their first node; name the nodes' columns source and target",
          quoted_word(header[0]));
  return {nodes[0], nodes[1]};
}

}  // namespace

std::vector<std::string_view> split_cells(std::string_view line) {
  for (const char separator : {';', ',', '\t'}) {
    if (std::vector<std::string_view> cells = split_at(line, separator); cells.size() > 1) return cells;
  }
  return split_at(line, ' ');
}

bool is_header(std::span<const std::string_view> cells) {
  if (cells.size() < 2) return false;
  // Pandas numbers the columns that have no names, after the index.
  if (cells.size() > 2 && cells[0].empty() && cells[1] == "0" && cells[2] == "1") return true;
  return (is_name(cells[0]) && is_name(cells[1])) ||
         (std::ranges::none_of(cells, is_number) && std::ranges::count(cells, "") + 2 <= std::ssize(cells));
}

bool names_both_ends(std::span<const std::string_view> cells) {
  return !columns_for(Role::from, cells).empty() && !columns_for(Role::to, cells).empty();
}

EdgeColumns EdgeColumns::of(std::span<const std::string_view> header, std::span<const std::string_view> row) {
  require(columns_for(Role::from, header).size() < 2 && columns_for(Role::to, header).size() < 2,
          "the header has two names for one end of an edge; keep one source and one target");
  const auto [from, to] = ends_in(header);
  const auto is_node = [&, first = from, second = to](std::size_t i) { return i == first || i == second; };
  std::vector<std::size_t> weights = columns_for(Role::weight, header);
  std::erase_if(weights, is_node);
  if (weights.empty()) {
    weights = columns_for(Role::unknown, header);
    // Numbers before the nodes are some index.
    std::erase_if(weights, [&, last = std::max(from, to)](std::size_t i) {
      return i <= last || (i < row.size() && !is_number(row[i]) && is_name(row[i]));
    });
  }
  if (weights.size() > 1) {
    reject("either {} or {} may be the weight; name one column weight, or remove them", quoted_word(header[weights[0]]),
           quoted_word(header[weights[1]]));
  }
  return {header.size(), from, to, weights.empty() ? std::nullopt : std::optional(weights[0])};
}

}  // namespace troupe
