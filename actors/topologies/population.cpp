// A population. One leg, of which each trainer has one at a time:
//
//   coordinator --Leg--> vault <--Borrow, Lent--> the vault that has the member's state, if this one lacks it
//                        vault --Coaching--> coach <--Work, Computed--> trainer <--Fetch, Fed--> feeder
//   coordinator <--LegReport-- vault <--LegReport'
//   coordinator <--Obtain, Obtained--> a second node's vault, which borrows the new state
//
// Once all members have run theirs, the coordinator tells the listeners, ranks them, and shows the leader on all nodes.

#include "actors/topologies/wiring.hpp"

namespace troupe {

void wire_population(const Spawner& spawner) {
  std::vector<ActorId> working = {spawner.spawn({Role::replica}, make_vault)};
  for (std::uint32_t i = 0; i < spawner.node->placement.trainers; ++i) {
    working.push_back(spawner.spawn({Role::coach, i}, make_coach));
    spawner.spawn_trainer(i, working);
  }
  // No member runs while a listener decides.
  spawner.spawn_listeners({ThreadRole::trainer, 0});
  if (spawner.coordinates()) spawner.spawn({Role::coordinator}, make_population_coordinator);
  spawner.spawn({Role::member}, make_member, working);
}

}  // namespace troupe
