#pragma once

#include "troupe/population.hpp"

namespace troupe {

/// Null for `Evolution`, which selects nobody. Throws InputError if a setting is out of range.
std::shared_ptr<const SelectionRule> make_selection_rule(const Strategy& strategy);

/// How many combinations there are, up to 2^32. Throws InputError unless each setting has few enough values to list.
std::uint64_t grid_size(const SearchSpace& space);

/// Whether a member can donate.
bool is_fit(const Standing& standing);
/// One that a listener has only stopped early can still win, if all have stopped.
bool has_failed(const Standing& standing);
/// Those that go on, those that were stopped early, and those that failed: each the best first, and equals by their
/// numbers.
void rank(std::vector<Standing>& standings, bool higher_is_better);

}  // namespace troupe
