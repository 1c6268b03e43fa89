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

#include "actors/topologies/wiring.hpp"

namespace troupe {

void wire_sync(const Spawner& spawner) {
  std::vector<ActorId> computing = {
      spawner.spawn({Role::replica}, make_replica),
      spawner.spawn({Role::averager}, spawner.node->nccl != nullptr ? make_nccl_averager : make_averager)};
  for (std::uint32_t i = 0; i < spawner.node->placement.trainers; ++i) spawner.spawn_trainer(i, computing);
  // Training waits for a deciding listener, so the first trainer's thread is free, and already awake.
  spawner.spawn_listeners({ThreadRole::trainer, 0});
  if (spawner.coordinates()) spawner.spawn({Role::coordinator}, make_sync_coordinator);
  spawner.spawn({Role::member}, make_member, computing);
}

}  // namespace troupe
