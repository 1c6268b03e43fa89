#include "actors/topologies/population/selection.hpp"

#include <cmath>

#include "actors/topologies/population/strategies.hpp"
#include "core/check.hpp"
#include "core/seeds.hpp"

namespace troupe {
namespace {

void check_settings(const CheckedJob& checked, const Hyperparameters& settings) {
  for (const auto& [name, value] : settings) check_change(checked.tunables, name, value);
}

std::vector<NextMember> first_members(const CheckedJob& checked, const CheckedPopulation& population) {
  std::vector<NextMember> next_members;
  for (std::uint32_t member = 0; member < population.members; ++member) {
    Random random = random_for(checked.job.seed, Draw::members).fork(member);
    // Few enough bits that TOML and JSON keep them all.
    const std::uint64_t seed = random() >> 16U;
    SelectionRule::Start start = population.rule->start(member, population.search, random);
    check_settings(checked, start.settings);
    next_members.push_back(
        {{.seed = start.has_own_seed && member > 0 ? seed : checked.job.seed, .settings = std::move(start.settings)}});
  }
  return next_members;
}

}  // namespace

std::vector<Standing> standings_of(const CheckedPopulation& population, const std::vector<MemberRecord>& members) {
  std::vector<Standing> standings;
  for (const MemberRecord& each : members) {
    const auto member = static_cast<std::uint32_t>(standings.size());
    const bool is_scored = each.evaluation.member.has_value();
    standings.push_back(
        {member, each.settings, is_scored ? each.evaluation[population.metric] : NAN, each.evaluation, each.stopped});
  }
  rank(standings, population.higher_is_better);
  return standings;
}

std::vector<NextMember> select(const CheckedJob& checked, const CheckedPopulation& population,
                               const std::vector<MemberRecord>& members, std::uint64_t step) {
  if (members.empty()) return first_members(checked, population);
  std::vector<NextMember> next_members;
  next_members.reserve(members.size());
  for (const MemberRecord& member : members) next_members.push_back({member});
  // A run that was extended goes on with the interval that it ended in.
  if (step % population.interval != 0) return next_members;

  Random random = random_for(checked.job.seed, Draw::selection).fork(step);
  for (auto& [member, donor, settings, noise] :
       population.rule->select(standings_of(population, members), population.search, random)) {
    require(std::max(member, donor) < members.size(), "the selection rule named the member {}, but there are {}",
            std::max(member, donor), members.size());
    require(!members[donor].stopped, "the selection rule chose the member {} as a donor, which has stopped", donor);
    require_at_least_zero("the selection rule's noise", noise);
    check_settings(checked, settings);
    next_members[member] = {members[donor], noise};
    for (const auto& [name, value] : settings) next_members[member].record.settings[name] = value;
  }
  for (NextMember& next_member : next_members) next_member.record.interval_loss = {};
  return next_members;
}

}  // namespace troupe
