#pragma once

// Works out what each column of a training file holds.

#include "storage/csv/coding.hpp"
#include "storage/csv/sheet.hpp"

namespace troupe::csv {

/// Why a column is no input.
enum class Unused : std::uint8_t { blank, index, identifier };

/// Sets the feature's kind and unit, or says why to leave it out. Refuses measurements that it cannot read.
std::optional<Unused> choose_kind(const Sheet& sheet, Feature& feature);
/// The unit that most of a column's numbers have.
std::string unit_of(const Sheet& sheet, std::size_t column);
/// Whether its cells are mostly sentences.
bool is_free_text(const Sheet& sheet, std::size_t column);

}  // namespace troupe::csv
