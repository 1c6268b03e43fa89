#pragma once

// Finds a coding's columns in a file other than the one that it was fitted to.

#include "storage/csv/coding.hpp"
#include "storage/csv/sheet.hpp"
#include "troupe/csv.hpp"

namespace troupe::csv {

/// Which label the file must have.
enum class Label : std::uint8_t { none, saved, chosen_anew };

/// Takes the sheet's header, and moves the coding's positions to this file's.
void match_columns(Sheet& sheet, Coding& coding, std::optional<bool> has_header, Label label);

/// Refuses an option that contradicts a saved coding, by its name. `matched` is that coding after `match_columns`.
void require_agreement(const CsvOptions& options, const Coding& saved, const Coding& matched, const Sheet& sheet,
                       Label label);

}  // namespace troupe::csv
