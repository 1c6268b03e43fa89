#pragma once

// Finds a sheet's header, and columns by their names.

#include <map>

#include "storage/csv/sheet.hpp"
#include "troupe/csv.hpp"

namespace troupe::csv {

/// Whether a training file's first row is a header. Refuses it if that is in doubt.
bool has_header(const Sheet& sheet);
[[noreturn]] void refuse_first_row(const Sheet& sheet, std::string_view cause);

/// The columns under each folded name.
using Header = std::multimap<std::string, std::size_t>;

/// Of the first row, if the header has not been taken.
Header header_of(const Sheet& sheet);
std::size_t position_by_name(const Sheet& sheet, const Header& header, const std::string& name);
std::size_t position_of(const Sheet& sheet, const CsvColumn& column);

}  // namespace troupe::csv
