#pragma once

#include <span>

#include "storage/csv/coding.hpp"
#include "storage/csv/sheet.hpp"
#include "troupe/csv.hpp"

namespace troupe::csv {

/// Fills in a coding that has its columns. Means and deviations come from `rows`. The categories come from all rows, so
/// that the model's shape does not depend on which are held out.
void fit(Coding& coding, const Sheet& sheet, std::span<const std::size_t> rows, const CsvOptions& options);

}  // namespace troupe::csv
