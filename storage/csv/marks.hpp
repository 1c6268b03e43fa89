#pragma once

// Works out how a file writes its numbers and dates.

#include "storage/csv/coding.hpp"
#include "storage/csv/sheet.hpp"
#include "troupe/csv.hpp"

namespace troupe::csv {

/// Sets the coding's decimal mark, and each date column's order of day and month, to this sheet's. What the coding had
/// settles a doubt. Otherwise a cell such as 1,234 or 01/02/2024 is refused.
void settle_marks(Coding& coding, const Sheet& sheet, const CsvLayout& layout, bool has_label);

}  // namespace troupe::csv
