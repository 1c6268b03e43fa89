#pragma once

// The actors that topologies are made of. scorer.hpp has the base of the one that holds a node's copy of the model.

#include "actors/compute/model_runner.hpp"
#include "actors/messages.hpp"
#include "actors/runtime/actor.hpp"
#include "actors/runtime/lease.hpp"

namespace troupe {

class LiveTables;

/// Owns a model, and computes gradients or scores on batches from the feeder of the same index.
std::shared_ptr<Actor> make_trainer(const ActorArgs& args);

/// To a trainer, from an actor that fetches the inputs itself: run `work` with the model, and then have `done` run.
struct UseModel {
  std::uint32_t trainer = 0;
  std::uint64_t step = 0;
  std::function<void(ModelRunner&, const std::stop_token&)> work{};
  ActorId reply_to{};
  Continuation done{};
};

/// Builds batches for one actor, a few ahead, on those threads.
std::shared_ptr<Actor> make_feeder(const ActorArgs& args, const std::vector<WorkerId>& workers, ActorId client);

/// Sums the trainers' gradients in a fixed order, with the averagers of the other nodes.
std::shared_ptr<Actor> make_averager(const ActorArgs& args);

/// The same for nodes whose GPUs sum the gradients with NCCL.
std::shared_ptr<Actor> make_nccl_averager(const ActorArgs& args);

/// Owns the node's copies of shards, and tells the `clients` where all shards are. `tables` is null if there are none.
std::shared_ptr<Actor> make_parameter_shard(const ActorArgs& args, const std::vector<ActorId>& clients,
                                            const std::shared_ptr<LiveTables>& tables);

/// Owns the job's listener of the same index, and its saved state. It is called only while the lease holds.
std::shared_ptr<Actor> make_listener(const ActorArgs& args, WorkerId worker, const std::shared_ptr<Lease>& lease);

/// The actors that only the leader has: the coordinator and its listeners.
struct LeadersActors {
  std::vector<ActorId> ids;
  /// From the record, or from the job if that is null.
  std::function<void(const HeldRecord*, const std::shared_ptr<Lease>&)> spawn;
};

/// Stands for its node: joins the cluster, passes on the host's requests, takes part in elections, and ends the
/// `others` with the run. On the first coordinator it spawns the leader's actors at once.
std::shared_ptr<Actor> make_node_agent(const ActorArgs& args, const std::vector<ActorId>& others,
                                       const LeadersActors& leaders);

}  // namespace troupe
