#include "actors/topologies/population/variants.hpp"

#include <cmath>

#include "actors/topologies/population/selection.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

bool has_same_model(const CheckedJob& one, const CheckedJob& other) {
  return *one.tensors == *other.tensors && one.schemas == other.schemas && one.noted.notes() == other.noted.notes();
}

/// A member could not go on from another's state otherwise.
bool has_same_shapes(const CheckedJob& one, const CheckedJob& other) {
  const auto type_of = [](const CheckedJob& each) { return each.rule->settings().at("type"); };
  return has_same_model(one, other) && one.slots == other.slots && type_of(one) == type_of(other);
}

std::string words_for(const CheckedPopulation& population, const Hyperparameters& settings) {
  const std::string name = name_of(standing_of(population, 0, {.settings = settings}));
  return name.substr(name.find(' ') + 1);
}

/// So that a value which a later round might draw is refused now.
void check_extremes(const CheckedJob& checked, const CheckedPopulation& population, const Hyperparameters& first) {
  for (const auto& [name, value] : variant_settings(checked, first)) {
    const Dimension& dimension = population.search.at(name);
    std::vector<double> values = dimension.values;
    for (std::size_t i = 0; i < dimension.choices.size(); ++i) values.push_back(static_cast<double>(i));
    for (const double other : values.empty() ? std::vector{dimension.min, dimension.max} : values) {
      Hyperparameters settings = first;
      settings[name] = other;
      check_variant(checked, population, settings);
    }
  }
}

}  // namespace

CheckedJob check_variant(const CheckedJob& checked, const CheckedPopulation& population,
                         const Hyperparameters& settings) {
  const Hyperparameters own = variant_settings(checked, settings);
  try {
    const auto as_a_member = [&](CheckedJob& variant) { variant.computes_gradients = checked.computes_gradients; };
    CheckedJob variant(varied(checked.job, own), as_a_member, &checked);
    for (const auto& [name, value] : settings) {
      if (checked.tunables.contains(name)) check_change(variant.tunables, name, value);
    }
    require(variant.reported().contains(population.metric), "it does not report the metric \"{}\"", population.metric);
    require(variant.local == checked.local && !variant.stream, "its data cannot be local or a stream");
    require(!checked.job.epochs || steps_in_an_epoch(variant) == steps_in_an_epoch(checked),
            "its epochs would have another length than other members'; give the job `steps` in place of `epochs`");
    require(!population.rule->copies_weights() || has_same_shapes(variant, checked),
            "it has another model, optimizer or input than the job, but this strategy copies weights between members; "
            "search that with halving, hyperband, restarts or grid");
    require(population.ensemble == 0 || has_same_model(variant, checked),
            "it has another model or input than the job, so it cannot be part of an ensemble");
    return variant;
  } catch (const InputError& error) {
    const bool needs_integers = std::string_view(error.what()).find("whole number") != std::string_view::npos;
    reject("topology.search: with {}: {}{}", words_for(population, own), error.what(),
           needs_integers ? "; a range of those needs integer = true" : "");
  }
}

void check_variants(CheckedJob& checked, const CheckedPopulation& population) {
  constexpr std::size_t most = 10'000;
  if (std::ranges::all_of(population.search,
                          [&](const auto& entry) { return variant_settings(checked, {{entry.first, 0}}).empty(); }))
    return;
  const std::vector<NextMember> members = first_members(checked, population);
  if (population.rule->copies_weights()) return check_extremes(checked, population, members[0].record.settings);
  std::map<Hyperparameters, std::shared_ptr<const CheckedJob>> distinct;
  for (const NextMember& member : members) distinct[variant_settings(checked, member.record.settings)];
  require(distinct.size() <= most, "topology.search: the members have {} different jobs, and may have {}",
          distinct.size(), most);
  std::vector<std::shared_ptr<const CheckedJob>> variants;
  for (const NextMember& member : members) {
    std::shared_ptr<const CheckedJob>& own = distinct[variant_settings(checked, member.record.settings)];
    if (!own) own = std::make_shared<const CheckedJob>(check_variant(checked, population, member.record.settings));
    variants.push_back(own);
    // A state and the best weights.
    checked.traits.largest_message = std::max(checked.traits.largest_message, (own->slots + 2) * own->size * 2);
  }
  checked.variants = std::move(variants);
}

}  // namespace troupe
