#include "actors/topologies/wiring.hpp"

namespace troupe {

std::vector<WorkerId> Spawner::feeder_threads(std::uint32_t trainer) const {
  const Placement& placement = node_->placement;
  if (placement.feeders == 0) return {{ThreadRole::trainer, trainer}};
  std::vector<WorkerId> threads;
  for (std::uint32_t i = trainer % placement.feeders; i < placement.feeders; i += placement.trainers)
    threads.push_back({ThreadRole::feeder, i});
  return threads;
}

void Spawner::spawn_trainers(Role fed) {
  for (std::uint32_t i = 0; i < node_->placement.trainers; ++i) {
    spawn({Role::trainer, i}, make_trainer);
    spawn({Role::feeder, i}, make_feeder, feeder_threads(i), ActorId{fed, i});
  }
}

void Spawner::finish(const MakeDriver& make_driver, WorkerId for_deciding) {
  const auto args = [&](Role role, std::uint32_t index = 0) { return ActorArgs{context_, node_, {role, index}}; };
  for (std::uint32_t i = 0; i < node_->checked.listeners.size(); ++i) {
    const ListenerMode mode = node_->checked.listeners[i].mode;
    if (!context_.leads() && mode != ListenerMode::watch_on_every_node) continue;
    const WorkerId thread = mode == ListenerMode::decide ? for_deciding : WorkerId{ThreadRole::listener, i};
    context_.spawn({Role::listener, i}, make_listener(args(Role::listener, i), thread));
  }
  if (context_.leads())
    context_.spawn({Role::coordinator}, std::make_shared<Coordinator>(args(Role::coordinator), make_driver));
  context_.spawn({Role::node_agent}, make_node_agent(args(Role::node_agent), spawned_));
}

const Payload* resumed_section(const Job& job, const std::string& name, std::uint64_t version) {
  return job.resume ? find_section(CheckpointContents::of(*job.resume).sections, name, version) : nullptr;
}

}  // namespace troupe
