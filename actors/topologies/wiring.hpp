#pragma once

#include "actors/cast.hpp"

namespace troupe {

/// What topologies put a node's actors on the stage with.
struct Spawner {
  Stage& stage;
  std::shared_ptr<const Node> node;

  template <class Make, class... Arguments>
  ActorId spawn(ActorId id, Make make, const Arguments&... arguments) const {
    stage.spawn(id, make({stage, node, id}, arguments...));
    return id;
  }

  [[nodiscard]] bool coordinates() const { return stage.node() == coordinator_node; }
  /// Without threads of their own, feeders use their trainers'.
  [[nodiscard]] std::vector<WorkerId> feeder_threads(std::uint32_t trainer) const;
  /// With its feeder. Both are added to `spawned`.
  void spawn_trainer(std::uint32_t index, std::vector<ActorId>& spawned) const;
  /// Deciding listeners share one thread.
  void spawn_listeners(WorkerId for_deciding) const;
};

using MakeActor = std::shared_ptr<Actor> (*)(const Casting&);

/// Every node has a replica, an averager and its trainers with their feeders.
void wire_in_step(const Spawner& spawner, MakeActor coordinator, MakeActor replica, MakeActor averager);
void wire_sync(const Spawner& spawner);
void wire_local(const Spawner& spawner);
void wire_parameter_server(const Spawner& spawner);
void wire_population(const Spawner& spawner);

}  // namespace troupe
