#include "actors/topologies/local/topology.hpp"

#include "actors/topologies/local/methods.hpp"
#include "actors/topologies/local/round_plan.hpp"
#include "comm/message_types.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

LocalSgd read_local_sgd(const JobSection& topology) {
  topology.allow({"type", "replicas", "period", "average_optimizer_state", "outer"});
  LocalSgd local;
  topology.read("replicas", local.replicas);
  topology.read("period", local.period);
  topology.read("average_optimizer_state", local.average_optimizer_state);
  if (const std::optional<bool> on = topology.as_switch("outer")) {
    if (*on) local.outer.emplace();
  } else if (const JobSection outer = topology.section("outer"); outer.is_present()) {
    outer.allow({"lr", "momentum"});
    outer.read("lr", local.outer.emplace().lr);
    outer.read("momentum", local.outer->momentum);
  }
  return local;
}

Mixing read_mixing(const JobSection& topology) {
  topology.allow({"type", "parts", "average_optimizer_state", "average_passes"});
  Mixing mixing;
  topology.read("parts", mixing.parts);
  topology.read("average_optimizer_state", mixing.average_optimizer_state);
  topology.read("average_passes", mixing.average_passes);
  return mixing;
}

Gossip read_gossip(const JobSection& topology) {
  topology.allow({"type", "replicas", "probability"});
  Gossip gossip;
  topology.read("replicas", gossip.replicas);
  topology.read("probability", gossip.probability);
  return gossip;
}

ThresholdSharing read_threshold_sharing(const JobSection& topology) {
  topology.allow({"type", "replicas", "threshold"});
  ThresholdSharing sharing;
  topology.read("replicas", sharing.replicas);
  topology.read("threshold", sharing.threshold);
  return sharing;
}

Topology read_method(std::string_view name, const JobSection& topology) {
  if (topology.has("portions"))
    topology.refuse("portions", fmt::format("is not for {}, whose replicas take whole batches", name));
  if (topology.has("compression")) topology.refuse("compression", "is only for the type sync");
  if (name == "local_sgd") return read_local_sgd(topology);
  if (name == "mixing") return read_mixing(topology);
  if (name == "gossip") return read_gossip(topology);
  return read_threshold_sharing(topology);
}

CheckedMethod hosts_method(const std::shared_ptr<const Method>& method) {
  require(method != nullptr, "the job's topology is a null method");
  MethodSpec spec = method->spec();
  require(!spec.name.empty(), "the job's method needs a name");
  constexpr std::array orders = {"turns", "continuous_turns", "runs"};
  require(spec.keeps_state || !spec.makes_model_on_demand || spec.model_vectors > 0,
          "{} makes its model on demand, so it needs keeps_state, or its training is lost", spec.name);
  const Settings fields = {{"replicas", fmt::to_string(spec.replicas)},
                           {"period", fmt::to_string(spec.period)},
                           {"order", orders.at(static_cast<std::size_t>(spec.order))},
                           {"keeps_state", fmt::to_string(spec.keeps_state)},
                           {"makes_model_on_demand", fmt::to_string(spec.makes_model_on_demand)},
                           {"model_vectors", fmt::to_string(spec.model_vectors)}};
  for (const auto& [name, value] : fields) spec.settings[name] = value;
  return {method, std::move(spec)};
}

std::optional<CheckedMethod> method_of(const Topology& topology) {
  if (const auto* own = std::get_if<std::shared_ptr<const Method>>(&topology)) return hosts_method(*own);
  std::shared_ptr<const Method> method;
  std::visit(
      [&](const auto& options) {
        if constexpr (requires { method_for(options); }) method = method_for(options);
      },
      topology);
  return method ? std::optional(CheckedMethod{method, method->spec()}) : std::nullopt;
}

void check_rounds(const CheckedJob& checked, const MethodSpec& spec) {
  constexpr std::uint32_t most_replicas = 4096;
  constexpr std::size_t most_model_vectors = 64;
  const Job& job = checked.job;
  require(spec.replicas > 0 && spec.replicas <= most_replicas, "topology.{} must be from 1 to {}",
          spec.settings.contains("parts") ? "parts" : "replicas", most_replicas);
  require(spec.model_vectors <= most_model_vectors, "a method's model has at most {} vectors", most_model_vectors);
  require(spec.period > 0 || job.train || job.steps == 0, "{} needs training data to cut into parts; use local_sgd",
          spec.name);
  const std::uint64_t epoch = job.train && !checked.local[0] ? steps_in_an_epoch(checked) : 0;
  require((spec.period > 0 ? spec.period : divide_up(epoch, spec.replicas)) <= most_steps_in_a_round / spec.replicas,
          "topology: a round would have more than {} batches; {}", most_steps_in_a_round,
          spec.period > 0 ? "lower the period" : "raise the batch, or use local_sgd");
  require(job.learn, "learn = false is not for {}; to only evaluate, set steps = 0", spec.name);
  require(!checked.stream, "a round of {} may be repeated, so its training data cannot be a stream", spec.name);
  require(!std::holds_alternative<ThresholdSharing>(job.topology) || checked.size < std::size_t{1} << 29U,
          "threshold sharing takes a model of fewer than 2^29 weights");
}

Wiring check_method(CheckedJob& checked) {
  std::optional<CheckedMethod> method = method_of(checked.job.topology);
  if (!method) return nullptr;
  const MethodSpec& spec = method->spec;
  check_rounds(checked, spec);
  checked.shared_settings.erase("topology.portions");
  add_under(checked.shared_settings, "topology", spec.settings);
  checked.shared_settings["topology.type"] = spec.name;
  checked.slots = spec.model_vectors;
  method->most_floats = (8 * checked.size * (1 + checked.rule->slot_count())) + (std::size_t{1} << 20U);
  // A node sends two terms of a sum for each level of the tree.
  const std::size_t sums = method->most_floats * ((2 * std::bit_width(spec.replicas)) + 2);
  checked.traits = {.announces_by_round = true,
                    .batches_by_node = true,
                    .largest_message = sums + (spec.model_vectors * checked.size)};

  SavedMethod saved;
  if (const Payload* section = resumed_section(checked.job, SavedMethod::section, SavedMethod::version))
    unpack(*section, saved);
  return [method = *method, saved](Spawner& spawner) {
    add_message_types<RoundRequest, SendReplica, ReplicaCopy, Sent, Shared, Idle, RoundReport>(
        spawner.context().codec());
    spawner.spawn({Role::model}, make_method_runner, method);
    spawner.spawn({Role::averager}, make_averager);
    spawner.spawn_trainers();
    spawner.finish([=](Coordinator& coordinator) { return make_method_driver(coordinator, method, saved); });
  };
}

}  // namespace

template <>
TopologyType topology_type<LocalSgd>() {
  return {{"local_sgd", "mixing", "gossip", "threshold"}, read_method, check_method};
}

}  // namespace troupe
