#include "actors/topologies/population/topology.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "actors/topologies/population/evolution.hpp"
#include "actors/topologies/population/strategies.hpp"
#include "actors/topologies/population/variants.hpp"
#include "actors/topologies/sync/sync.hpp"
#include "comm/message_types.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

Dimension read_dimension(const JobSection& table, std::string_view key) {
  Dimension dimension;
  if (!table.has_table(key) || table.section(key).has("values")) {
    if (table.has_table(key)) table.section(key).allow({"values"});
    const JobSection holder = table.has_table(key) ? table.section(key) : table;
    const std::string_view list = table.has_table(key) ? "values" : key;
    holder.has_numbers(list) ? holder.read(list, dimension.values) : void(dimension.choices = holder.as_toml(list));
    if (dimension.values.empty() && dimension.choices.empty()) table.refuse(key, "must list at least one value");
    return dimension;
  }
  const JobSection range = table.section(key);
  if (range.has("log")) range.refuse("log", "is written scale = \"log\"");
  range.allow({"min", "max", "scale", "integer", "values"});
  dimension = {range.required<double>("min"), range.required<double>("max"),
               range.choice("scale", {"linear", "log"}, "linear") == "log"};
  range.read("integer", dimension.integer);
  return dimension;
}

Strategy read_strategy(const JobSection& topology) {
  const auto allow = [&](JobSection::Names own) {
    own.insert(own.end(), {"type", "strategy", "members", "interval", "metric", "search", "keep", "portions"});
    topology.allow(own);
  };
  const std::string_view name =
      topology.choice("strategy", {"pbt", "truncation", "es", "restarts", "grid", "halving", "hyperband"}, "pbt");
  if (name != "restarts" && topology.has("ensemble")) topology.refuse("ensemble", "is only for the strategy restarts");
  if (name == "pbt") {
    allow({"share", "redraw"});
    Pbt pbt;
    topology.read("share", pbt.share);
    topology.read("redraw", pbt.redraw);
    return pbt;
  }
  if (name == "truncation") {
    allow({"replaced", "deviation", "start_apart"});
    Truncation truncation;
    topology.read("replaced", truncation.replaced);
    topology.read("deviation", truncation.deviation);
    topology.read("start_apart", truncation.start_apart);
    return truncation;
  }
  if (name == "es") {
    allow({"deviation"});
    Evolution evolution;
    topology.read("deviation", evolution.deviation);
    return evolution;
  }
  if (name == "halving" || name == "hyperband") {
    allow({"reduction"});
    Halving halving;
    topology.read("reduction", halving.reduction);
    return name == "halving" ? Strategy(halving) : Hyperband{halving.reduction};
  }
  allow(name == "grid" ? JobSection::Names{} : JobSection::Names{"ensemble"});
  Restarts restarts;
  topology.read("ensemble", restarts.ensemble);
  return name == "grid" ? Strategy(Grid{}) : restarts;
}

Topology read_population(std::string_view /*name*/, const JobSection& topology) {
  Population population{read_strategy(topology)};
  topology.read("members", population.members);
  if (topology.has("members") && population.members == 0) topology.refuse("members", "must be above 0");
  topology.read("interval", population.interval);
  topology.read("metric", population.metric);
  topology.read("keep", population.keep);
  topology.read("portions", population.portions);
  const JobSection search = topology.section("search");
  for (const std::string_view name : search.keys()) {
    const std::string_view table = name.substr(0, name.find_first_of(".["));
    const JobSection::Names shared = {"steps",      "epochs",   "learn",  "changes",
                                      "validation", "topology", "tables", "listeners"};
    const JobSection::Names shared_keys = {"model.init", "model.fresh", "data.label", "data.split_seed"};
    if (std::ranges::count(shared, table) > 0 || std::ranges::count(shared_keys, name) > 0 ||
        name.starts_with("data.validation") || name.starts_with("data.test"))
      search.refuse(name, "is the same for all members, and cannot be searched");
    population.search[std::string(name)] = read_dimension(search, name);
  }
  return population;
}

std::string check_dimension(const CheckedJob& checked, const std::string& name, const Dimension& dimension) {
  const auto& [min, max, log, integer, values, choices] = dimension;
  try {
    require(checked.tunables.contains(name) || name == "batch" || name == "seed" ||
                std::get<Population>(checked.job.topology).vary,
            "\"{}\" needs Population::vary; without that, this job can search batch, seed, {}", name,
            fmt::join(std::views::keys(checked.tunables), ", "));
    require(
        choices.empty() || (values.empty() && !checked.tunables.contains(name) && name != "batch" && name != "seed"),
        "{} needs numbers", name);
    if (!choices.empty()) return fmt::format("one of {}", fmt::join(choices, ", "));
    for (const double value : values.empty() ? std::vector{min, max} : values) {
      require(std::isfinite(value), "{} must be finite", name);
      require(name != "seed" ||
                  (value >= 0 && value < 0x1p53 && value == std::floor(value) && (integer || !values.empty())),
              "seed needs whole numbers, from 0 to 2^53");
      if (checked.tunables.contains(name)) check_change(checked.tunables, name, value);
    }
    if (!values.empty()) return fmt::format("one of {}", fmt::join(values, ", "));
    require(integer || name != "model.passes", "{} is a whole number, so its range needs integer = true", name);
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

void check_rounds(CheckedJob& checked, CheckedPopulation& population) {
  const Job& job = checked.job;
  std::uint64_t usual = population.rule->uses_gradients() ? job.validate_every : 1;
  if (usual == 0) usual = job.train ? steps_in_an_epoch(checked) : 1;
  const auto* halving = std::get_if<Halving>(&population.strategy);
  const auto* hyperband = std::get_if<Hyperband>(&population.strategy);
  if (halving == nullptr && hyperband == nullptr) {
    population.longest_round = population.interval = population.interval > 0 ? population.interval : usual;
    return;
  }
  const std::uint64_t reduction = halving != nullptr ? halving->reduction : hyperband->reduction;
  require(reduction >= 2 && reduction <= 1000, "topology.reduction must be from 2 to 1000");
  const std::uint64_t steps = total_steps_of(checked, steps_in_an_epoch(checked));
  // Three rungs.
  if (population.interval == 0)
    population.interval = steps > 0 ? divide_up(steps, reduction * reduction * reduction) : usual;
  population.rungs.emplace(reduction, hyperband != nullptr, population.interval, steps, population.members);
  checked.remarks.push_back(fmt::format("{}: {} members, and a first rung after step {}",
                                        population.rungs->description(), population.rungs->members(),
                                        population.interval));
  population.members = population.rungs->members();
  population.longest_round = population.interval * divide_up(usual, population.interval);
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

Wiring population_wiring(const CheckedPopulation& population, const Job& job) {
  SavedPopulation saved;
  if (const Payload* section = resumed_section(job, SavedPopulation::section, SavedPopulation::version))
    unpack(*section, saved);
  return [population, saved](Spawner& spawner) {
    add_message_types<Interval, IntervalReport, Obtain, Obtained, RequestState, StateSent, ListStates, HeldStates,
                      Retain, PublishState>(spawner.context().codec());
    spawner.spawn({Role::model}, make_state_store);
    for (std::uint32_t i = 0; i < spawner.node().placement.trainers; ++i)
      spawner.spawn({Role::runner, i}, make_member_runner, population);
    spawner.spawn_trainers();
    spawner.finish([=](Coordinator& coordinator) { return make_population_driver(coordinator, population, saved); });
  };
}

Wiring check_population(CheckedJob& checked) {
  const Job& job = checked.job;
  const auto* given = std::get_if<Population>(&job.topology);
  if (given == nullptr) return nullptr;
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
  require(!population.search.contains("seed") || checked.tunables.contains("seed") || !population.rule ||
              !population.rule->copies_weights(),
          "topology.search: a member takes its donor's seed, so this strategy cannot search it");
  const bool uses_gradients = population.rule && population.rule->uses_gradients();
  checked.computes_gradients &= uses_gradients;
  for (const auto& [name, dimension] : population.search)
    require(uses_gradients || !name.starts_with("optimizer."), "topology.search: {} does nothing under this strategy",
            name);
  if (population.rule) check_rounds(checked, population);
  check_members(population);
  check_metric(checked, population, uses_gradients);
  settings.insert({{"members", fmt::to_string(population.members)}, {"metric", population.metric}});
  if (population.rule) {
    require(job.changes.empty(), "changes: a population's settings are its members' own");
    settings.insert({{"strategy", population.rungs ? population.rungs->description() : population.rule->description()},
                     {"interval", fmt::to_string(population.interval)}});
    checked.traits = {.members = population.members, .spreads_state = true};
  } else {
    settings.merge(check_evolution(population));
  }
  add_under(checked.shared_settings, "topology", settings);
  if (population.rule) {
    checked.finish_topology = [population](CheckedJob& whole) { check_variants(whole, population); };
    return population_wiring(population, job);
  }
  return sync_wiring(job.learn ? evolution_strategies(population) : nullptr);
}

}  // namespace

template <>
TopologyType topology_type<Population>() {
  return {{"population"}, read_population, check_population};
}

}  // namespace troupe
