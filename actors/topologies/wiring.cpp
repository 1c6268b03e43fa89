#include "actors/topologies/wiring.hpp"

namespace troupe {

WorkerId Spawner::feeder_thread(std::uint32_t trainer) const {
  const std::uint32_t feeders = node->placement.feeders;
  return feeders == 0 ? WorkerId{ThreadRole::trainer, trainer} : WorkerId{ThreadRole::feeder, trainer % feeders};
}

void Spawner::spawn_trainer(std::uint32_t index, std::vector<ActorId>& spawned) const {
  const ActorId trainer{Role::trainer, index};
  const ActorId feeder{Role::feeder, index};
  spawned.push_back(spawn(trainer, make_trainer, WorkerId{ThreadRole::trainer, index}, feeder));
  spawned.push_back(spawn(feeder, make_feeder, feeder_thread(index), trainer));
}

void Spawner::spawn_listeners(WorkerId for_deciding) const {
  for (std::uint32_t i = 0; i < node->checked.listeners.size(); ++i) {
    const ListenerMode mode = node->checked.listeners[i].mode;
    if (!coordinates() && mode != ListenerMode::watch_on_every_node) continue;
    spawn({Role::listener, i}, make_listener,
          mode == ListenerMode::decide ? for_deciding : WorkerId{ThreadRole::listener, i});
  }
}

void wire(Stage& stage, const std::shared_ptr<const Node>& node) {
  if (node->checked.population) return wire_population({stage, node});
  node->checked.server ? wire_parameter_server({stage, node}) : wire_sync({stage, node});
}

}  // namespace troupe
