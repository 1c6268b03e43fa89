// Local SGD, mixing, gossip and threshold sharing. One round, on each node:
//
//   coordinator --LocalRound--> replica <--Work, Computed--> trainers <--Fetch, Fed--> feeders   (for each step)
//   coordinator --Hand--> replica --Handed--> the replica that needs a state, or a gift of weights
//                         replica <--Computed, Averaged--> averager <--> other nodes' averagers  (for a mean)
//                         replica --SharedSigns--> all replicas                                  (threshold sharing)
//   coordinator <--LocalReport-- replica
//   coordinator --Commit--> replica

#include "actors/topologies/wiring.hpp"

namespace troupe {

void wire_local(const Spawner& spawner) {
  wire_in_step(spawner, make_local_coordinator, make_local_replica, make_averager);
}

}  // namespace troupe
