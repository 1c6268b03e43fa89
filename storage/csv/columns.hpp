#pragma once

// Chooses the columns of a training file that a model reads.

#include <set>

#include "storage/csv/coding.hpp"
#include "storage/csv/sheet.hpp"
#include "troupe/csv.hpp"

namespace troupe::csv {

/// A spreadsheet's last row may sum up the others.
void refuse_totals(const Sheet& sheet);
/// Takes a training file's header.
void take_header(Sheet& sheet, const CsvOptions& options);
std::set<std::size_t> positions_of(const Sheet& sheet, const std::vector<CsvColumn>& columns);

/// A coding in which only the names, positions, kinds and units are filled.
Coding choose_columns(const Sheet& sheet, const CsvOptions& options);

/// Gives a coding that was matched to the sheet another label, which is yet to be fitted.
void choose_new_label(Coding& coding, const Sheet& sheet, const CsvOptions& options);

// For a model whose inputs are fitted anew.

/// Where the options leave it open, the label and the ignored columns are those of the earlier coding.
CsvOptions with_choices_of(const Coding& earlier, const Sheet& sheet, CsvOptions options);
/// Codes the label as the earlier coding does.
void keep_label(Coding& coding, const Coding& earlier);

}  // namespace troupe::csv
