#pragma once

// Works out what a sheet does not say: whether it has a header, and which column is which.

#include "storage/csv/coding.hpp"
#include "storage/csv/sheet.hpp"
#include "troupe/csv.hpp"

namespace troupe::csv {

/// Takes a training file's header, and returns a coding in which only the names, positions and kinds are filled.
Coding choose_columns(Sheet& sheet, const CsvOptions& options);

/// Takes the header of a file that is to be coded like another, and moves the coding's positions to this file's.
void match_columns(Sheet& sheet, Coding& coding, std::optional<bool> has_header, bool needs_label);

}  // namespace troupe::csv
