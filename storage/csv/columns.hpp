#pragma once

// Works out what a sheet does not say: whether it has a header, its decimal mark, and which column is which.

#include "storage/csv/coding.hpp"
#include "storage/csv/sheet.hpp"
#include "troupe/csv.hpp"

namespace troupe::csv {

/// Whether at least half of the known values, from that row on, are meant as numbers.
bool is_mostly_numeric(const Sheet& sheet, std::size_t column, std::size_t first_row = 0);

/// Takes a training file's header, and returns a coding in which only the names and positions are filled.
Coding choose_columns(Sheet& sheet, const CsvOptions& options);
std::size_t position_of(const Sheet& sheet, const CsvColumn& column);

/// Takes the header of a file that is to be coded like another, and moves the coding's positions to this file's.
void match_columns(Sheet& sheet, Coding& coding, std::optional<bool> has_header, bool needs_label);

/// From the numbers in those columns. `fitted` is the mark of the training file, if this is not it.
char decimal_mark_of(const Sheet& sheet, const std::vector<std::size_t>& columns, std::optional<char> fitted);

}  // namespace troupe::csv
