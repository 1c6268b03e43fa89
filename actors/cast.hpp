#pragma once

#include <memory>
#include <vector>

#include "actors/actor.hpp"

namespace troupe {

/// Owns progress and membership: hands out work, commits steps, and takes the one decision to stop.
std::shared_ptr<Actor> make_sync_coordinator(const Casting& casting);
std::shared_ptr<Actor> make_local_coordinator(const Casting& casting);
std::shared_ptr<Actor> make_server_coordinator(const Casting& casting);
std::shared_ptr<Actor> make_population_coordinator(const Casting& casting);

/// Stands for its node: joins the cluster, passes on the host's requests, and ends the `others` with the run.
std::shared_ptr<Actor> make_member(const Casting& casting, std::vector<ActorId> others);

/// Owns the node's weights and optimizer state. Shares each round among the trainers and applies its gradient.
std::shared_ptr<Actor> make_sync_replica(const Casting& casting);

/// Owns the node's weights, and takes its share of the replicas that step alone through each round.
std::shared_ptr<Actor> make_local_replica(const Casting& casting);

/// Sums the trainers' gradients in a fixed order, with the averagers of the other nodes.
std::shared_ptr<Actor> make_averager(const Casting& casting);

/// The same for nodes whose cards sum the gradients with NCCL.
std::shared_ptr<Actor> make_nccl_averager(const Casting& casting);

/// Owns a model, and computes gradients or scores on batches from its feeder.
std::shared_ptr<Actor> make_trainer(const Casting& casting, WorkerId worker, ActorId feeder);

/// Builds batches for one trainer, a few ahead.
std::shared_ptr<Actor> make_feeder(const Casting& casting, const std::vector<WorkerId>& workers, ActorId trainer);

/// Owns the job's listener of the same index, and its saved state.
std::shared_ptr<Actor> make_listener(const Casting& casting, WorkerId worker);

/// Owns the node's copies of parameter shards, and tells the `clients` where all shards are.
std::shared_ptr<Actor> make_server(const Casting& casting, std::vector<ActorId> clients);

/// Reads the shards for evaluations, checkpoints and the host.
std::shared_ptr<Actor> make_reader(const Casting& casting);

/// A trainer that pulls its weights from the shards, and pushes to them.
std::shared_ptr<Actor> make_shard_trainer(const Casting& casting, WorkerId worker, ActorId feeder,
                                          WorkerId feeder_worker);

/// Owns the node's copies of a population's states.
std::shared_ptr<Actor> make_vault(const Casting& casting);

/// Owns the member that the trainer of the same index works for, and applies its steps.
std::shared_ptr<Actor> make_coach(const Casting& casting);

/// Puts one node's actors for the job's topology on the stage.
void wire(Stage& stage, const std::shared_ptr<const Node>& node);

}  // namespace troupe
