#pragma once

#include <span>

#include "storage/csv/coding.hpp"
#include "storage/csv/sheet.hpp"
#include "troupe/data.hpp"

namespace troupe::csv {

/// The cell's number, or NaN if it is missing. Anything else is refused with its place.
double number_at(const Sheet& sheet, std::size_t row, std::size_t column, char decimal_mark);
/// What identifies a category: "1.0" and "1" are one, and so are "Yes" and "yes". A missing value is "".
std::string category_of(std::string_view cell, char decimal_mark);

/// Those rows, coded. They take one float for each column until they are read.
Data samples_of(const Sheet& sheet, std::span<const std::size_t> rows, const Coding& coding, const Notes& notes,
                bool has_label);

}  // namespace troupe::csv
