#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace troupe {

/// The cells of a header or of a row under one, without their quotes. They are split at the first of semicolons,
/// commas, tabs and spaces that the line has outside quotes.
std::vector<std::string_view> split_cells(std::string_view line);

/// Whether a file's first cells are the names of its columns.
bool is_header(std::span<const std::string_view> cells);
/// Whether the names are known ones for both ends of an edge.
bool names_both_ends(std::span<const std::string_view> cells);

/// Which cells of a row make an edge.
struct EdgeColumns {
  std::size_t count = 3;
  std::size_t from = 0;
  std::size_t to = 1;
  std::optional<std::size_t> weight = 2;

  /// Of a header and its first row. Throws InputError if they leave the nodes or the weight in doubt.
  static EdgeColumns of(std::span<const std::string_view> header, std::span<const std::string_view> row);

  bool operator==(const EdgeColumns&) const = default;
};

}  // namespace troupe
