#include "actors/population/checks.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "actors/coordinator/dealer.hpp"
#include "core/check.hpp"
#include "models/population/strategies.hpp"

namespace troupe {
namespace {

std::string check_dimension(const CheckedJob& checked, const std::string& name, const Dimension& dimension) {
  const auto& [min, max, log, integer, values] = dimension;
  try {
    for (const double value : values.empty() ? std::vector{min, max} : values)
      check_change(checked.tunables, name, value);
    if (!values.empty()) return fmt::format("one of {}", fmt::join(values, ", "));
    require(min < max, "{} needs a min below its max, or else a list of values", name);
    require(std::isfinite(max - min), "the range of {} is too wide", name);
    require(!log || min > 0, "{} needs a min above 0 for the scale log", name);
    require(!integer || (min == std::floor(min) && max == std::floor(max)),
            "{} is an integer, so its bounds must be too", name);
  } catch (const InputError& error) {
    reject("topology.search: {}", error.what());
  }
  return fmt::format("{} from {} to {}{}", integer ? "an integer" : "a number", min, max,
                     log ? ", on a log scale" : "");
}

void check_members(CheckedPopulation& population) {
  constexpr std::uint32_t most = 100'000;
  const bool is_grid = std::holds_alternative<Grid>(population.strategy);
  if (is_grid) {
    require(!population.search.empty(), "topology.search: a grid needs at least one setting");
    const std::uint64_t size = grid_size(population.search);
    require(size <= most, "topology.search: the grid has more than {} combinations", most);
    require(population.members == 0 || population.members == size,
            "topology.members is {}, but the grid has {} combinations; leave it out", population.members, size);
    population.members = static_cast<std::uint32_t>(size);
  }
  if (population.members == 0) population.members = 8;
  require(population.members <= most, "topology.members must be at most {}", most);
  if (!population.keep) population.keep = is_grid ? population.members : 0;
  if (const auto* restarts = std::get_if<Restarts>(&population.strategy)) population.ensemble = restarts->ensemble;
  require(population.ensemble != 1 && population.ensemble <= population.members,
          "topology.ensemble must be from 2 to the {} members", population.members);
}

void check_metric(const CheckedJob& checked, CheckedPopulation& population, bool uses_gradients) {
  if (population.metric.empty()) population.metric = checked.job.validation && uses_gradients ? "loss" : "train_loss";
  const std::map<std::string, bool> reported = checked.reported();
  require(reported.contains(population.metric), "topology.metric: \"{}\" is not reported; this job reports {}",
          population.metric, fmt::join(std::views::keys(reported), ", "));
  population.higher_is_better = reported.at(population.metric);
  const std::string& name = population.metric;
  const bool is_of_training =
      name == "train_loss" || (name.starts_with("train_") && checked.spec.scores.contains(name.substr(6)));
  population.ranks_by_validation = !is_of_training;
}

Settings check_evolution(const CheckedPopulation& population) {
  const double deviation = std::get<Evolution>(population.strategy).deviation;
  require(deviation > 0 && std::isfinite(deviation), "topology.deviation must be finite and above 0");
  require(population.members <= 10'000, "topology.members must be at most 10000 under es");
  require(population.members % 2 == 0, "topology.members must be even under es, whose members come in mirrored pairs");
  require(!population.ranks_by_validation,
          "topology.metric: es ranks by each step's batch, so its metric begins with train_");
  require(population.search.empty() && population.keep == 0 && population.interval <= 1,
          "topology: es has one model, which it steps after each ranking, so it takes no search, keep or interval");
  return {{"strategy", fmt::format("es with deviation {}", deviation)}};
}

}  // namespace

void check_population(CheckedJob& checked) {
  const Job& job = checked.job;
  const auto* given = std::get_if<Population>(&job.topology);
  if (given == nullptr) return;
  require(std::ranges::count(checked.local, true) == 0,
          "any node may get any member of a population, so its data cannot be local or a stream");
  CheckedPopulation population{*given, make_selection_rule(given->strategy)};
  // Or else all members would soon be copies of one.
  if (const double lr = checked.tunables.at(lr_name);
      std::holds_alternative<Pbt>(given->strategy) && given->search.empty() && lr > 0)
    population.search[lr_name] = {lr / 10, lr * 10, true};
  Settings settings = {{"type", "population"}};
  for (const auto& [name, dimension] : population.search)
    settings["search." + name] = check_dimension(checked, name, dimension);
  const bool uses_gradients = population.rule && population.rule->uses_gradients();
  checked.computes_gradients &= uses_gradients;
  for (const auto& [name, dimension] : population.search)
    require(uses_gradients || !name.starts_with("optimizer."), "topology.search: {} does nothing under this strategy",
            name);
  check_members(population);
  check_metric(checked, population, uses_gradients);
  settings.insert({{"members", fmt::to_string(population.members)}, {"metric", population.metric}});
  if (population.rule) {
    require(job.changes.empty(), "changes: a population's settings are its members' own");
    if (population.interval == 0 && uses_gradients) population.interval = job.validate_every;
    if (population.interval == 0) population.interval = uses_gradients && job.train ? steps_in_an_epoch(checked) : 1;
    settings.insert({{"strategy", population.rule->description()}, {"interval", fmt::to_string(population.interval)}});
    checked.population = std::move(population);
  } else {
    settings.merge(check_evolution(population));
    if (job.learn) checked.evolution = std::move(population);
  }
  add_under(checked.shared_settings, "topology", settings);
}

}  // namespace troupe
