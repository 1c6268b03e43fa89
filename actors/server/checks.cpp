#include "actors/server/checks.hpp"

#include <algorithm>
#include <cmath>

#include "actors/server/live_tables.hpp"
#include "core/check.hpp"
#include "core/overloaded.hpp"
#include "core/text.hpp"

namespace troupe {
namespace {

using Mode = ParameterServer::Mode;

void check_mode(CheckedJob& checked, ParameterServer server) {
  constexpr std::array names = {"async", "bounded", "sync", "geo", "elastic"};
  Settings settings = {{"type", "parameter_server"}, {"mode", names.at(static_cast<std::size_t>(server.mode))}};
  require(checked.job.learn, "learn = false is not for the parameter server; to only evaluate, set steps = 0");
  require(server.period > 0 && server.period <= 65536, "topology.period must be from 1 to 65536");
  require(server.elasticity > 0 && server.elasticity <= 1, "topology.elasticity must be above 0 and at most 1");
  require(server.in_flight <= 64, "topology.in_flight must be at most 64");
  const ParameterServer usual;
  const std::map<std::string, bool> is_changed = {{"staleness", server.staleness != usual.staleness},
                                                  {"period", server.period != usual.period},
                                                  {"elasticity", server.elasticity != usual.elasticity},
                                                  {"in_flight", server.in_flight > 1}};
  if (server.mode == Mode::async || server.mode == Mode::bounded) {
    if (server.in_flight == 0) server.in_flight = checked.spec.tables.empty() ? 1 : 2;
    settings["in_flight"] = fmt::to_string(server.in_flight);
  } else {
    server.in_flight = 1;
  }
  if (server.mode == Mode::bounded) settings["staleness"] = fmt::to_string(server.staleness);
  if (steps_locally(server.mode)) settings["period"] = fmt::to_string(server.period);
  if (server.mode == Mode::elastic) settings["elasticity"] = fmt::to_string(server.elasticity);
  for (const auto& [key, changed] : is_changed) {
    if (changed && !settings.contains(key))
      checked.warnings.push_back(fmt::format("topology.{} has no effect in the mode {}", key, settings["mode"]));
  }
  if (server.mode != Mode::sync) {
    checked.portions = 1;
    checked.shared_settings.erase("topology.portions");
  }
  add_under(checked.shared_settings, "topology", settings);
  checked.server = server;
}

RowOptimizer for_rows(const Optimizer& optimizer) {
  return std::visit(Overloaded{[](const CustomOptimizer&) -> RowOptimizer {
                                 reject("optimizer: a table needs a built-in one of its own, as the job's is custom");
                               },
                               [](const auto& built_in) -> RowOptimizer { return built_in; }},
                    optimizer);
}

Settings settings_of(const CheckedTable& checked) {
  const auto& [table, options, rule] = checked;
  const Shrink& shrink = options.shrink;
  require(table.width > 0 && table.width <= 65536, "width must be from 1 to 65536");
  require_at_least_zero("initial_range", table.initial_range);
  require(options.admit_after > 0 && options.admit_after <= 1U << 24U, "admit_after must be from 1 to 2^24");
  require(shrink.decay > 0 && shrink.decay <= 1, "shrink.decay must be above 0 and at most 1");
  require_at_least_zero("shrink.min_count", shrink.min_count);
  Settings settings = {{"width", fmt::to_string(table.width)},
                       {"initial_range", fmt::to_string(table.initial_range)},
                       {"admit_after", fmt::to_string(options.admit_after)},
                       {"max_rows", fmt::to_string(options.max_rows)}};
  if (shrink.every_steps > 0) {
    add_under(settings, "shrink",
              {{"every_steps", fmt::to_string(shrink.every_steps)},
               {"decay", fmt::to_string(shrink.decay)},
               {"min_count", fmt::to_string(shrink.min_count)},
               {"max_idle_steps", fmt::to_string(shrink.max_idle_steps)}});
  }
  if (!options.optimizer) return settings;
  add_under(settings, "optimizer", rule.settings());
  std::visit(
      [&](const auto& own) {
        for (const auto& [name, value] : {std::pair{lr_name, own.lr}, {weight_decay_name, own.weight_decay}}) {
          require_at_least_zero(name, value);
          settings[name] = fmt::to_string(value);
        }
      },
      *options.optimizer);
  return settings;
}

void check_table(CheckedJob& checked, const Table& table) {
  const Job& job = checked.job;
  require(std::ranges::count(checked.spec.tables, table.name, &Table::name) == 1,
          "the model has two tables named \"{}\"", table.name);
  const TableOptions options = job.tables.contains(table.name) ? job.tables.at(table.name) : TableOptions{};
  try {
    checked.tables.push_back(
        {table, options,
         RowRule(options.optimizer ? *options.optimizer : for_rows(job.optimizer), checked.begun_by_0_1)});
    add_under(checked.shared_settings, "tables." + table.name, settings_of(checked.tables.back()));
  } catch (const InputError& error) {
    reject("tables.{}.{}", table.name, error.what());
  }
}

}  // namespace

void check_parameter_server(CheckedJob& checked) {
  const std::vector<Table>& tables = checked.spec.tables;
  for (const auto& [name, options] : checked.job.tables) {
    require(std::ranges::count(tables, name, &Table::name) > 0, "tables.{}: there is no such table; the model has {}",
            name, to_text(tables));
  }
  if (const auto* server = std::get_if<ParameterServer>(&checked.job.topology)) check_mode(checked, *server);
  if (tables.empty()) return;
  require(checked.server.has_value(),
          "the model has tables, which need the topology parameter_server; its mode sync takes one step at a time");
  for (const Table& table : tables) check_table(checked, table);
  checked.live_tables = std::make_shared<LiveTables>(tables, checked.job.seed);
}

}  // namespace troupe
