#pragma once

// What the text in one cell of a CSV file stands for.

#include <optional>
#include <string>
#include <string_view>

namespace troupe::csv {

/// Empty, or a word such as NA that programs write for a value that is not known.
bool is_missing(std::string_view cell);

/// The same for all texts that differ only in letter case or in how their accents are composed. `cell` is UTF-8.
std::string folded(std::string_view cell);

/// Its value with that decimal mark. The other mark, a space or an apostrophe may group the digits in threes.
std::optional<double> number_in(std::string_view cell, char decimal_mark);

/// Whether it is meant as a number, even one that cannot be read: with either mark, infinite, "12%" or "$5".
bool looks_numeric(std::string_view cell);

/// For an error: in quotes, and cut short if it is long.
std::string quoted_cell(std::string_view cell);

}  // namespace troupe::csv
