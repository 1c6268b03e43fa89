// Sync averaging. One step, on each node:
//
//   coordinator --Step--> replica --Work--> trainers <--Fetch, Fed--> feeders
//                                              |
//                                           Computed
//                                              v
//                         replica <--Averaged-- averager <--Contribution, ReducedSlice--> other nodes' averagers
//                            |
//   coordinator <--StepReport'
//   coordinator --Commit--> replica
//   coordinator --Announce--> listeners --Verdict--> coordinator

#include "actors/cast.hpp"

namespace troupe {

void wire_sync(Stage& stage, const std::shared_ptr<const Node>& node) {
  const Placement& placement = node->placement;
  const bool coordinates = stage.node() == coordinator_node;
  const auto spawn = [&](ActorId id, auto make, const auto&... arguments) {
    stage.spawn(id, make({stage, node, id}, arguments...));
    return id;
  };

  std::vector<ActorId> computing = {
      spawn({Role::replica}, make_replica),
      spawn({Role::averager}, node->nccl != nullptr ? make_nccl_averager : make_averager)};
  for (std::uint32_t i = 0; i < placement.trainers; ++i) {
    const ActorId trainer{Role::trainer, i};
    const ActorId feeder{Role::feeder, i};
    const WorkerId thread{ThreadRole::trainer, i};
    const WorkerId feeder_thread =
        placement.feeders == 0 ? thread : WorkerId{ThreadRole::feeder, i % placement.feeders};
    computing.push_back(spawn(trainer, make_trainer, thread, feeder));
    computing.push_back(spawn(feeder, make_feeder, feeder_thread, trainer));
  }
  for (std::uint32_t i = 0; i < node->checked.listeners.size(); ++i) {
    const ListenerMode mode = node->checked.listeners[i].mode;
    if (!coordinates && mode != ListenerMode::watch_on_every_node) continue;
    // Training waits for a deciding listener, so the first trainer's thread is free, and already awake.
    spawn({Role::listener, i}, make_listener,
          mode == ListenerMode::decide ? WorkerId{} : WorkerId{ThreadRole::listener, i});
  }
  if (coordinates) spawn({Role::coordinator}, make_coordinator);
  spawn({Role::member}, make_member, computing);
}

}  // namespace troupe
