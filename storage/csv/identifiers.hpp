#pragma once

// Tells the columns that name a row from those that say something about it.

#include "storage/csv/sheet.hpp"

namespace troupe::csv {

/// Whether the column's name says that its numbers are codes, as "store_id" and "zip" do.
bool is_named_as_code(std::string_view name);
/// Whether it may say so, as "Ticket" and "invoice_no" do.
bool may_be_named_as_code(std::string_view name);
/// Whether it has a name that pandas, R or Spark gives to an index, also after reading it back.
bool is_named_as_index(const Sheet& sheet, std::size_t column);

/// Whether a column of plain numbers is an index or numbers its rows in another way.
bool numbers_its_rows(const Sheet& sheet, std::size_t column);
/// Whether too few of a column's texts recur to learn from: identifiers, names, free text.
bool names_its_rows(const Sheet& sheet, std::size_t column);

}  // namespace troupe::csv
