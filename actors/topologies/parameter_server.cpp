// The parameter server. One push, of which many are under way at once:
//
//   coordinator --Ticket--> trainer <--Fetch, Fed--> feeder
//                           trainer <--Pull, Pulled--> one holder of each shard
//                           trainer <--Push, Pushed--> every holder of each shard, which keeps it aside
//   coordinator <--TicketReport'
//   coordinator <--Apply, Answer--> every holder, with all the pushes that were reported meanwhile; a push that
//                                   might overflow the optimizer goes alone, and is tried first
//   coordinator --Announce--> listeners --Verdict--> coordinator

#include "actors/topologies/wiring.hpp"

namespace troupe {

void wire_parameter_server(const Spawner& spawner) {
  std::vector<ActorId> working = {spawner.spawn({Role::replica}, make_reader)};
  for (std::uint32_t i = 0; i < spawner.node->placement.trainers; ++i) {
    const ActorId trainer{Role::trainer, i};
    const ActorId feeder = spawner.spawn({Role::feeder, i}, make_feeder, spawner.feeder_threads(i), trainer);
    working.push_back(feeder);
    working.push_back(spawner.spawn(trainer, make_shard_trainer, WorkerId{ThreadRole::trainer, i}, feeder,
                                    spawner.feeder_threads(i).front()));
  }
  working.push_back(spawner.spawn({Role::shard}, make_server, working));
  spawner.spawn_listeners({ThreadRole::listener, static_cast<std::uint32_t>(spawner.node->checked.listeners.size())});
  if (spawner.coordinates()) spawner.spawn({Role::coordinator}, make_server_coordinator);
  spawner.spawn({Role::member}, make_member, working);
}

}  // namespace troupe
