#pragma once

// Fills in a coding that has its columns.

#include <set>

#include "storage/csv/values.hpp"

namespace troupe::csv {

/// Makes a constant of each column that has one value in the whole table, and forgets its values.
void find_constants(Coding& coding, Table& table, bool standardize);

/// From the training rows alone. `listed` has the columns that the options list as categories.
void fit_inputs(Coding& coding, const Table& table, std::span<const std::size_t> rows, bool standardize,
                const std::set<std::size_t>& listed);

/// A regression's scale comes from the training rows. The classes come from all rows, since each needs an output.
void fit_label(Coding& coding, const Table& table, std::span<const std::size_t> rows, std::optional<bool> standardize,
               std::optional<bool> is_exact);

}  // namespace troupe::csv
