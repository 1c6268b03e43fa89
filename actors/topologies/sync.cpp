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
  wire_in_step(spawner, make_sync_coordinator, make_sync_replica,
               spawner.node->nccl ? make_nccl_averager : make_averager);
}

}  // namespace troupe
