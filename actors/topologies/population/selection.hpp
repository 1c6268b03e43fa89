#pragma once

#include "actors/topologies/population/topology.hpp"

namespace troupe {

Standing standing_of(const CheckedPopulation& population, std::uint32_t member, const MemberRecord& record);
/// The members, the best first, without lineages.
std::vector<Standing> standings_of(const CheckedPopulation& population, const std::vector<MemberRecord>& members);

/// A member as it goes into a round.
struct NextMember {
  /// With its donor's id, if it has one.
  MemberRecord record{};
  double noise = 0;
};

/// It calls the host's rule.
std::vector<NextMember> first_members(const CheckedJob& checked, const CheckedPopulation& population);
/// What the strategy makes of the members after so many steps. It calls the host's rule, so it is not for a handler.
std::vector<NextMember> select(const CheckedJob& checked, const CheckedPopulation& population,
                               const std::vector<MemberRecord>& members, std::uint64_t step);

}  // namespace troupe
