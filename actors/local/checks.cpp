#include "actors/local/checks.hpp"

#include <algorithm>

#include "actors/coordinator/dealer.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

struct Choice {
  CheckedReplicas replicas;
  Settings settings;
};

void average_state(Choice& choice, const CheckedJob& checked, bool is_wanted) {
  choice.replicas.averaged_slots = is_wanted ? checked.rule->slot_count() : 0;
  choice.settings["average_optimizer_state"] = fmt::to_string(is_wanted);
}

Choice choice_of(const LocalSgd& local, const CheckedJob& checked) {
  require(local.period > 0, "topology.period must be above 0");
  Choice choice{{.count = local.replicas, .period = local.period, .outer = local.outer},
                {{"type", "local_sgd"}, {"period", fmt::to_string(local.period)}}};
  average_state(choice, checked, local.average_optimizer_state);
  if (!local.outer) return choice;
  require_at_least_zero("topology.outer.lr", local.outer->lr);
  require(local.outer->momentum >= 0 && local.outer->momentum < 1,
          "topology.outer.momentum must be at least 0 and below 1");
  choice.settings["outer"] = fmt::format("lr {} with momentum {}", local.outer->lr, local.outer->momentum);
  return choice;
}

Choice choice_of(const Mixing& mixing, const CheckedJob& checked) {
  require(checked.job.train || checked.job.steps == 0, "mixing needs training data to cut into parts; use local_sgd");
  const std::uint64_t period =
      checked.job.train ? ((steps_in_an_epoch(checked) - 1) / std::max(mixing.parts, 1U)) + 1 : 1;
  Choice choice{{.count = mixing.parts, .period = period, .takes_runs = true, .averages_passes = mixing.average_passes},
                {{"type", "mixing"}, {"average_passes", fmt::to_string(mixing.average_passes)}}};
  average_state(choice, checked, mixing.average_optimizer_state);
  return choice;
}

Choice choice_of(const Gossip& gossip, const CheckedJob& /*checked*/) {
  // A round otherwise lasts until a replica sends. This bounds how late listeners hear of a step.
  constexpr std::uint64_t period = 100;
  require(gossip.probability >= 0 && gossip.probability <= 1, "topology.probability must be from 0 to 1");
  return {{.travels = Travels::gossip, .count = gossip.replicas, .period = period, .probability = gossip.probability},
          {{"type", "gossip"}, {"probability", fmt::to_string(gossip.probability)}}};
}

Choice choice_of(const ThresholdSharing& sharing, const CheckedJob& checked) {
  require(sharing.threshold >= 1e-30 && sharing.threshold <= 1e30, "topology.threshold must be from 1e-30 to 1e30");
  require(checked.size < std::size_t{1} << 29U, "threshold sharing takes a model of fewer than 2^29 weights");
  return {
      {.travels = Travels::signs, .count = sharing.replicas, .first_threshold = static_cast<float>(sharing.threshold)},
      {{"type", "threshold"}, {"threshold", fmt::to_string(sharing.threshold)}}};
}

void adopt(CheckedJob& checked, Choice choice) {
  constexpr std::uint32_t most_replicas = 4096;
  // Each is reported to the coordinator at the round's end.
  constexpr std::uint64_t most_steps_in_a_round = 1'000'000;
  const CheckedReplicas& replicas = choice.replicas;
  const std::string& type = choice.settings.at("type");
  const char* key = replicas.takes_runs ? "parts" : "replicas";
  require(replicas.count > 0 && replicas.count <= most_replicas, "topology.{} must be from 1 to {}", key,
          most_replicas);
  require(replicas.period <= most_steps_in_a_round / replicas.count,
          "topology: a round would have more than {} batches; {}", most_steps_in_a_round,
          replicas.takes_runs ? "raise the batch, or use local_sgd" : "lower the period");
  require(checked.job.learn, "learn = false is not for {}; to only evaluate, set steps = 0", type);
  require(!checked.local[0], "any node may get any replica under {}, so its training data cannot be local or a stream",
          type);
  choice.settings[key] = fmt::to_string(replicas.count);
  checked.shared_settings.erase("topology.portions");
  add_under(checked.shared_settings, "topology", choice.settings);
  checked.slots = replicas.averaged_slots + (replicas.outer || replicas.averages_passes ? 1 : 0);
  checked.buckets = {{0, checked.size * (1 + replicas.averaged_slots)}};
  checked.replicas = replicas;
}

}  // namespace

void check_replicas(CheckedJob& checked) {
  std::visit(
      [&](const auto& topology) {
        if constexpr (requires { choice_of(topology, checked); }) adopt(checked, choice_of(topology, checked));
      },
      checked.job.topology);
}

}  // namespace troupe
