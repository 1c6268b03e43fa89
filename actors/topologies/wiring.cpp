#include "actors/topologies/wiring.hpp"

namespace troupe {

std::vector<WorkerId> Spawner::feeder_threads(std::uint32_t trainer) const {
  const Placement& placement = node->placement;
  if (placement.feeders == 0) return {{ThreadRole::trainer, trainer}};
  std::vector<WorkerId> threads;
  for (std::uint32_t i = trainer % placement.feeders; i < placement.feeders; i += placement.trainers)
    threads.push_back({ThreadRole::feeder, i});
  return threads;
}

void Spawner::spawn_trainer(std::uint32_t index, std::vector<ActorId>& spawned) const {
  const ActorId trainer{Role::trainer, index};
  const ActorId feeder{Role::feeder, index};
  spawned.push_back(spawn(trainer, make_trainer, WorkerId{ThreadRole::trainer, index}, feeder));
  spawned.push_back(spawn(feeder, make_feeder, feeder_threads(index), trainer));
}

void Spawner::spawn_listeners(WorkerId for_deciding) const {
  for (std::uint32_t i = 0; i < node->checked.listeners.size(); ++i) {
    const ListenerMode mode = node->checked.listeners[i].mode;
    if (!coordinates() && mode != ListenerMode::watch_on_every_node) continue;
    spawn({Role::listener, i}, make_listener,
          mode == ListenerMode::decide ? for_deciding : WorkerId{ThreadRole::listener, i});
  }
}

void wire_in_step(const Spawner& spawner, MakeActor coordinator, MakeActor replica, MakeActor averager) {
  std::vector<ActorId> computing = {spawner.spawn({Role::replica}, replica), spawner.spawn({Role::averager}, averager)};
  for (std::uint32_t i = 0; i < spawner.node->placement.trainers; ++i) spawner.spawn_trainer(i, computing);
  // Training waits for a deciding listener, so the first trainer's thread is free, and already awake.
  spawner.spawn_listeners({ThreadRole::trainer, 0});
  if (spawner.coordinates()) spawner.spawn({Role::coordinator}, coordinator);
  spawner.spawn({Role::member}, make_member, computing);
}

void wire(Stage& stage, const std::shared_ptr<const Node>& node) {
  if (node->checked.replicas) return wire_local({stage, node});
  if (node->checked.population) return wire_population({stage, node});
  node->checked.server ? wire_parameter_server({stage, node}) : wire_sync({stage, node});
}

}  // namespace troupe
