#pragma once

#include "actors/checked_job.hpp"
#include "storage/pedigree.hpp"

namespace troupe {

/// The members, the best first, without lineages.
std::vector<Standing> standings_of(const CheckedJob& checked, const std::vector<Entrant>& members);

/// A member as it goes into a round.
struct Starter {
  /// With its donor's spot, if it has one.
  Entrant entrant{};
  double noise = 0;
};

/// What the strategy makes of the members after so many steps. It calls the host's rule, so it is not for a handler.
std::vector<Starter> select(const CheckedJob& checked, const std::vector<Entrant>& members, std::uint64_t step);

}  // namespace troupe
