#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "core/check.hpp"
#include "storage/text/lines.hpp"
#include "troupe/graph.hpp"

namespace troupe {
namespace {

/// Two nodes and a weight, as far as the line has them.
std::array<std::string_view, 3> cells_of(std::string_view line) {
  const bool is_error =
      line.find("#N/A") != std::string_view::npos ||
      std::ranges::any_of(std::array{"#DIV/0!", "#NAME?", "#NUM!", "#REF!", "#VALUE!"},
                          [&](const char* error) { return line.find(error) != std::string_view::npos; });
  require(!is_error, "a cell holds a spreadsheet's error");
  line = line.substr(0, line.find_first_of("#%"));
  const char separator = line.find(';') == std::string_view::npos ? ',' : ';';
  line = line.substr(0, line.find_last_not_of(separator) + 1);
  require(!line.starts_with(separator) && line.find(std::string(2, separator)) == std::string_view::npos,
          "a cell is empty");
  Words words(line, separator);
  std::array<std::string_view, 3> cells;
  for (std::string_view& cell : cells) {
    cell = words.next();
    if (cell.size() > 2 && cell.starts_with('"') && cell.ends_with('"')) cell = cell.substr(1, cell.size() - 2);
  }
  if (const std::string_view extra = words.next(); !extra.empty())
    reject("expected two nodes and at most a weight, but found also {}", quoted_word(extra));
  return cells;
}

bool is_name(std::string_view cell) { return !cell.empty() && (cell[0] | 0x20) >= 'a' && (cell[0] | 0x20) <= 'z'; }

/// NumPy and pandas write whole numbers as 1.2e+01 or 12.0. One with too few digits may have been rounded.
std::uint64_t parse_node(std::string_view cell, std::string_view what) {
  if (cell.find_first_of(".eE") == std::string_view::npos) return parse_key(cell, what);
  double number = -1;
  const char* end = std::to_address(cell.end());
  const bool is_number = std::from_chars(std::to_address(cell.begin()), end, number).ptr == end;
  const auto written = std::ranges::count_if(cell.substr(0, cell.find_first_of("eE")),
                                             [](char letter) { return letter >= '0' && letter <= '9'; });
  const bool is_exact = number >= 0 && number == std::floor(number) && number < std::pow(10.0, std::min(written, 15L));
  return is_number && is_exact ? static_cast<std::uint64_t>(number) : parse_key(cell, what);
}

}  // namespace

Graph Graph::read(const std::filesystem::path& path, bool directed) {
  std::vector<Edge> edges;
  std::string header;
  for_each_line(path, [&](std::string_view line) {
    const auto [from, to, weight] = cells_of(line);
    if (edges.empty() && header.empty() && is_name(from) && is_name(to)) header = line;
    // Each file of a folder may have the header.
    if (from.empty() || line == header) return;
    edges.push_back({parse_node(from, "a node"), parse_node(to, "a second node"),
                     weight.empty() ? 1 : parse_number(weight, "a weight")});
    require(edges.back().weight > 0, "a weight must be above 0, not {}", edges.back().weight);
  });
  require(!edges.empty(), "{}: it has no edges", path.string());
  return Graph(std::move(edges), directed);
}

}  // namespace troupe
