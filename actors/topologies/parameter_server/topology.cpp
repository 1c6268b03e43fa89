#include "actors/topologies/parameter_server/topology.hpp"

#include <algorithm>
#include <cmath>

#include "actors/shards/live_tables.hpp"
#include "comm/message_types.hpp"
#include "core/check.hpp"
#include "core/overloaded.hpp"
#include "core/text.hpp"

namespace troupe {
namespace {

using Mode = ParameterServer::Mode;

Topology read_parameter_server(std::string_view /*name*/, const JobSection& topology) {
  topology.allow({"type", "mode", "staleness", "portions", "period", "elasticity", "in_flight"});
  const JobSection::Names modes = {"async", "bounded", "sync", "geo", "elastic"};
  ParameterServer server{static_cast<ParameterServer::Mode>(
      std::ranges::find(modes, topology.choice("mode", modes, "async")) - modes.begin())};
  topology.read("staleness", server.staleness);
  topology.read("portions", server.portions);
  topology.read("period", server.period);
  topology.read("elasticity", server.elasticity);
  topology.read("in_flight", server.in_flight);
  return server;
}

/// Returns the options with their defaults filled in.
ParameterServer check_mode(CheckedJob& checked, ParameterServer server) {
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
  return server;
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

void wire_parameter_server(Spawner& spawner, const ParameterServer& options, const SavedServers& saved,
                           const std::shared_ptr<LiveTables>& tables) {
  add_shard_messages(spawner.context().codec());
  add_message_types<Ticket, TicketReport, Release, Gather, Gathered, RequestTrainerState, TrainerStateSent>(
      spawner.context().codec());
  const Node& node = spawner.node();
  if (tables) tables->attach(spawner.context().mailbox_of({Role::model}), node.placement.query_timeout());
  std::vector<ActorId> clients = {spawner.spawn({Role::model}, make_shard_reader, tables)};
  for (std::uint32_t i = 0; i < node.placement.trainers; ++i)
    clients.push_back(spawner.spawn({Role::runner, i}, make_shard_client, options, spawner.feeder_threads(i).front()));
  spawner.spawn_trainers(Role::runner);
  spawner.spawn({Role::shard}, make_parameter_shard, clients, tables);
  // Trainers go on while listeners decide, so those need a thread of their own.
  spawner.finish([=](Coordinator& coordinator) { return make_server_driver(coordinator, options, saved); },
                 {ThreadRole::listener, static_cast<std::uint32_t>(node.checked.listeners.size())});
}

Wiring check_parameter_server(CheckedJob& checked) {
  const auto* given = std::get_if<ParameterServer>(&checked.job.topology);
  if (given == nullptr) return nullptr;
  const ParameterServer options = check_mode(checked, *given);
  checked.traits.uses_shards = true;
  // Shards are sent only the rates.
  std::erase_if(checked.tunables, [](const auto& tunable) {
    return tunable.first.starts_with("optimizer.") && tunable.first != lr_name && tunable.first != weight_decay_name;
  });

  std::shared_ptr<LiveTables> tables;
  for (const Table& table : checked.spec.tables) check_table(checked, table);
  if (!checked.tables.empty()) {
    tables = std::make_shared<LiveTables>(checked.spec.tables, checked.job.seed);
    checked.latest_tables = view_of(tables, false);
    checked.best_tables = view_of(tables, true);
    constexpr std::size_t most_floats_of_rows = std::size_t{1} << 31U;
    checked.traits.largest_message = most_floats_of_rows;
  }
  SavedServers saved;
  if (const Payload* section = resumed_section(checked.job, SavedServers::section, SavedServers::version))
    unpack(*section, saved);
  return [=](Spawner& spawner) { wire_parameter_server(spawner, options, saved, tables); };
}

}  // namespace

template <>
TopologyType topology_type<ParameterServer>() {
  return {{"parameter_server"}, read_parameter_server, check_parameter_server};
}

}  // namespace troupe
