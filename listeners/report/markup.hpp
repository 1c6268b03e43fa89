#pragma once

// The pieces of a report's HTML. Arguments that are plain text are escaped here.

#include <optional>
#include <string>
#include <string_view>

#include "listeners/report/curve.hpp"

namespace troupe::report {

std::string escaped(std::string_view text);

struct Line {
  std::string name{};
  std::vector<Point> points{};
  /// One of ten, by number. A line without is grey.
  std::optional<std::size_t> colour{};
  bool is_bold = false;
};

/// `marks` are values of x to draw a dashed line at.
std::string chart(std::string_view title, const std::vector<Line>& lines, const std::vector<double>& marks = {});
/// A bar that is filled with those shares, in the first colours.
std::string bar(const std::vector<double>& shares);
std::string swatch(std::size_t colour, std::string_view name);
/// The cells are markup.
std::string table(const std::vector<std::string>& heads, const std::vector<std::vector<std::string>>& rows);

}  // namespace troupe::report
