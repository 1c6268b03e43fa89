#include "actors/topologies/population/selection.hpp"

#include <cmath>

#include "actors/topologies/population/strategies.hpp"
#include "actors/topologies/population/variants.hpp"
#include "core/check.hpp"
#include "core/seeds.hpp"

namespace troupe {
namespace {

void check_settings(const CheckedJob& checked, const CheckedPopulation& population, const Hyperparameters& settings) {
  for (const auto& [name, value] : settings) {
    const auto searched = population.search.find(name);
    if (searched == population.search.end() || checked.tunables.contains(name)) {
      check_change(checked.tunables, name, value);
    } else if (const std::size_t choices = searched->second.choices.size(); choices > 0) {
      require(value >= 0 && value < static_cast<double>(choices),
              "the selection rule gave {} the choice {}, but it has {}", name, value, choices);
    }
  }
}

}  // namespace

std::vector<NextMember> first_members(const CheckedJob& checked, const CheckedPopulation& population) {
  constexpr int most_tries = 200;
  std::set<Hyperparameters> drawn;
  std::vector<NextMember> next_members;
  for (std::uint32_t member = 0; member < population.members; ++member) {
    Random random = random_for(checked.job.seed, Draw::members).fork(member);
    // Few enough bits that TOML and JSON keep them all.
    const std::uint64_t seed = random() >> 16U;
    SelectionRule::Start start = population.rule->start(member, population.search, random);
    // Halving should try all combinations of a few short lists before it tries one twice.
    for (int tries = 0; population.rungs && !drawn.insert(start.settings).second; ++tries) {
      if (tries == most_tries) drawn.clear();
      start = population.rule->start(member, population.search, random);
    }
    check_settings(checked, population, start.settings);
    MemberRecord record{.seed = start.has_own_seed && member > 0 ? seed : checked.job.seed,
                        .settings = std::move(start.settings)};
    if (record.settings.contains("seed") && !checked.tunables.contains("seed"))
      record.seed = static_cast<std::uint64_t>(record.settings["seed"]);
    next_members.push_back({std::move(record)});
  }
  return next_members;
}

Standing standing_of(const CheckedPopulation& population, std::uint32_t member, const MemberRecord& record) {
  const bool is_scored = record.evaluation.member.has_value();
  Standing standing{member, record.settings, is_scored ? record.evaluation[population.metric] : NAN, record.evaluation,
                    record.stopped};
  for (const auto& [name, dimension] : population.search) {
    if (!dimension.choices.empty() && record.settings.contains(name))
      standing.choices[name] = dimension.choices.at(static_cast<std::size_t>(record.settings.at(name)));
  }
  return standing;
}

std::vector<Standing> standings_of(const CheckedPopulation& population, const std::vector<MemberRecord>& members) {
  std::vector<Standing> standings;
  standings.reserve(members.size());
  for (std::uint32_t member = 0; member < members.size(); ++member)
    standings.push_back(standing_of(population, member, members[member]));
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
    check_settings(checked, population, settings);
    require(population.rule->copies_weights() || (member == donor && variant_settings(checked, settings).empty()),
            "the selection rule says that it copies no weights, so a member must keep its own, and its job");
    next_members[member] = {members[donor], noise};
    for (const auto& [name, value] : settings) next_members[member].record.settings[name] = value;
  }
  for (NextMember& next_member : next_members) next_member.record.interval_loss = {};
  return next_members;
}

}  // namespace troupe
