#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "api/job_keys.hpp"

namespace troupe {
namespace {

ParameterServer read_parameter_server(const Section& topology) {
  topology.allow({"type", "mode", "staleness", "portions", "period", "elasticity", "in_flight"});
  const Section::Names modes = {"async", "bounded", "sync", "geo", "elastic"};
  ParameterServer server{static_cast<ParameterServer::Mode>(
      std::ranges::find(modes, topology.choice("mode", modes, "async")) - modes.begin())};
  topology.read("staleness", server.staleness);
  topology.read("portions", server.portions);
  topology.read("period", server.period);
  topology.read("elasticity", server.elasticity);
  topology.read("in_flight", server.in_flight);
  return server;
}

Dimension read_dimension(const Section& table, std::string_view key) {
  Dimension dimension;
  if (!table.has_table(key) || table.section(key).has("values")) {
    if (table.has_table(key)) table.section(key).allow({"values"});
    table.has_table(key) ? table.section(key).read("values", dimension.values) : table.read(key, dimension.values);
    if (dimension.values.empty()) table.refuse(key, "must list at least one value");
    return dimension;
  }
  const Section range = table.section(key);
  if (range.has("log")) range.refuse("log", "is written scale = \"log\"");
  range.allow({"min", "max", "scale", "integer", "values"});
  dimension = {range.required<double>("min"), range.required<double>("max"),
               range.choice("scale", {"linear", "log"}, "linear") == "log"};
  range.read("integer", dimension.integer);
  return dimension;
}

Strategy read_strategy(const Section& topology) {
  const auto allow = [&](Section::Names own) {
    own.insert(own.end(), {"type", "strategy", "members", "interval", "metric", "search", "keep", "portions"});
    topology.allow(own);
  };
  const std::string_view name = topology.choice("strategy", {"pbt", "truncation", "es", "restarts", "grid"}, "pbt");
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
  allow(name == "grid" ? Section::Names{} : Section::Names{"ensemble"});
  Restarts restarts;
  topology.read("ensemble", restarts.ensemble);
  return name == "grid" ? Strategy(Grid{}) : restarts;
}

Population read_population(const Section& topology) {
  Population population{read_strategy(topology)};
  topology.read("members", population.members);
  if (topology.has("members") && population.members == 0) topology.refuse("members", "must be above 0");
  topology.read("interval", population.interval);
  topology.read("metric", population.metric);
  topology.read("keep", population.keep);
  topology.read("portions", population.portions);
  const Section search = topology.section("search");
  for (const std::string_view name : search.keys()) population.search[std::string(name)] = read_dimension(search, name);
  return population;
}

LocalSgd read_local_sgd(const Section& topology) {
  topology.allow({"type", "replicas", "period", "average_optimizer_state", "outer"});
  LocalSgd local;
  topology.read("replicas", local.replicas);
  topology.read("period", local.period);
  topology.read("average_optimizer_state", local.average_optimizer_state);
  if (const std::optional<bool> on = topology.as_switch("outer")) {
    if (*on) local.outer.emplace();
  } else if (const Section outer = topology.section("outer"); outer.is_present()) {
    outer.allow({"lr", "momentum"});
    outer.read("lr", local.outer.emplace().lr);
    outer.read("momentum", local.outer->momentum);
  }
  return local;
}

Mixing read_mixing(const Section& topology) {
  topology.allow({"type", "parts", "average_optimizer_state", "average_passes"});
  Mixing mixing;
  topology.read("parts", mixing.parts);
  topology.read("average_optimizer_state", mixing.average_optimizer_state);
  topology.read("average_passes", mixing.average_passes);
  return mixing;
}

Gossip read_gossip(const Section& topology) {
  topology.allow({"type", "replicas", "probability"});
  Gossip gossip;
  topology.read("replicas", gossip.replicas);
  topology.read("probability", gossip.probability);
  return gossip;
}

ThresholdSharing read_threshold_sharing(const Section& topology) {
  topology.allow({"type", "replicas", "threshold"});
  ThresholdSharing sharing;
  topology.read("replicas", sharing.replicas);
  topology.read("threshold", sharing.threshold);
  return sharing;
}

Sync read_sync(const Section& topology) {
  if (topology.has("mode")) topology.refuse("mode", "is only for the type parameter_server");
  if (topology.has("strategy")) topology.refuse("strategy", "is only for the type population");
  if (topology.has("replicas")) topology.refuse("replicas", "is only for the types local_sgd, gossip and threshold");
  topology.allow({"type", "portions", "compression"});
  if (topology.has("compression") && topology.required<std::string>("compression") == "threshold")
    topology.refuse("compression", "cannot be threshold, which is a type of topology");
  const Section::Names types = {"none", "fp16", "bf16"};
  Sync sync{.compression = static_cast<Compression>(
                std::ranges::find(types, topology.choice("compression", types, "none")) - types.begin())};
  topology.read("portions", sync.portions);
  return sync;
}

}  // namespace

Topology read_topology_keys(const Section& topology) {
  const std::string_view type = topology.choice(
      "type", {"sync", "local_sgd", "mixing", "gossip", "threshold", "parameter_server", "population"}, "sync");
  if (type == "parameter_server") return read_parameter_server(topology);
  if (type == "population") return read_population(topology);
  if (type == "sync") return read_sync(topology);
  if (topology.has("portions"))
    topology.refuse("portions", fmt::format("is not for {}, whose replicas take whole batches", type));
  if (topology.has("compression")) topology.refuse("compression", "is only for the type sync");
  if (type == "local_sgd") return read_local_sgd(topology);
  if (type == "mixing") return read_mixing(topology);
  if (type == "gossip") return read_gossip(topology);
  return read_threshold_sharing(topology);
}

std::map<std::uint64_t, Hyperparameters> read_changes(const Section& changes) {
  std::map<std::uint64_t, Hyperparameters> read;
  for (const std::string_view word : changes.keys()) {
    std::uint64_t step = 0;
    const auto parsed = std::from_chars(word.data(), word.data() + word.size(), step);
    if (parsed.ec != std::errc() || parsed.ptr != word.data() + word.size())
      changes.refuse(word, "must be a number of steps");
    const Section values = changes.section(word);
    for (const std::string_view name : values.keys()) read[step][std::string(name)] = values.required<double>(name);
  }
  return read;
}

}  // namespace troupe
