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
  LeadersActors leaders;
  for (std::uint32_t i = 0; i < node_->checked.listeners.size(); ++i) {
    const ActorId id{Role::listener, i};
    if (node_->checked.listeners[i].mode == ListenerMode::watch_on_every_node) {
      context_.spawn(id, make_listener({context_, node_, id}, {ThreadRole::listener, i}, std::make_shared<Lease>()));
    } else {
      leaders.ids.push_back(id);
    }
  }
  leaders.spawn = [&context = context_, node = node_, listeners = leaders.ids, make_driver, for_deciding](
                      const HeldRecord* held, const std::shared_ptr<Lease>& lease) {
    for (const ActorId id : listeners) {
      const bool decides = node->checked.listeners[id.index].mode == ListenerMode::decide;
      const WorkerId thread = decides ? for_deciding : WorkerId{ThreadRole::listener, id.index};
      context.spawn(id, make_listener({context, node, id}, thread, lease));
    }
    const ActorArgs args{context, node, {Role::coordinator}};
    context.spawn(args.id, std::make_shared<Coordinator>(args, make_driver, held, lease));
  };
  leaders.ids.push_back({Role::coordinator});
  context_.spawn({Role::node_agent}, make_node_agent({context_, node_, {Role::node_agent}}, spawned_, leaders));
}

const Payload* resumed_section(const Job& job, const std::string& name, std::uint64_t version) {
  return job.resume ? find_section(CheckpointContents::of(*job.resume).sections, name, version) : nullptr;
}

}  // namespace troupe
