#pragma once

#include "actors/topologies/population/topology.hpp"

namespace troupe {

/// The members, the best first, without lineages.
std::vector<Standing> standings_of(const CheckedPopulation& population, const std::vector<MemberRecord>& members);

/// A member as it goes into a round.
struct NextMember {
  /// With its donor's id, if it has one.
  MemberRecord record{};
  double noise = 0;
};

/// What the strategy makes of the members after so many steps. It calls the host's rule, so it is not for a handler.
std::vector<NextMember> select(const CheckedJob& checked, const CheckedPopulation& population,
                               const std::vector<MemberRecord>& members, std::uint64_t step);

}  // namespace troupe
