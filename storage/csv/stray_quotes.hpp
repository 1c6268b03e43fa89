#pragma once

#include "storage/csv/sheet.hpp"

namespace troupe::csv {

/// Two stray quotes make one cell of all the rows between them. Refuses a cell whose lines are rows of the table, and
/// passes text that merely has several lines.
void refuse_stray_quotes(const Sheet& sheet);

}  // namespace troupe::csv
