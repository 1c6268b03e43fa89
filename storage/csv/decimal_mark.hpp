#pragma once

#include "storage/csv/sheet.hpp"

namespace troupe::csv {

/// From the numbers in those columns, and empty if none has a mark. `fitted` is the mark of a training file that was
/// saved as this one is. Throws where a number such as 1,234 could be misread.
std::optional<char> decimal_mark_of(const Sheet& sheet, const std::vector<std::size_t>& columns,
                                    std::optional<char> fitted);

}  // namespace troupe::csv
