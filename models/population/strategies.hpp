#pragma once

#include "troupe/population.hpp"

namespace troupe {

/// Null for `Evolution`, which selects nobody. Throws InputError if a setting is out of range.
std::shared_ptr<const SelectionRule> make_selection_rule(const Strategy& strategy);

/// How many combinations there are, up to 2^32. Throws InputError unless each setting has few enough values to list.
std::uint64_t grid_size(const SearchSpace& space);

/// Whether a member can donate or win.
bool is_fit(const Standing& standing);
/// The best first, and equals by their numbers.
void rank(std::vector<Standing>& standings, bool higher_is_better);

}  // namespace troupe
