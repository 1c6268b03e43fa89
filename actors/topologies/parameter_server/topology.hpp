#pragma once

// The parameter server. One push, of which many are under way at once:
//
//   driver --Ticket--> client <--Fetch, FetchedBatch--> feeder
//                      client <--Pull, Pulled--> one holder of each shard
//                      client --UseModel--> trainer
//                      client <--Push, Pushed--> every holder of each shard, which keeps it aside
//   driver <--TicketReport-- client
//   driver <--Apply, Answer--> every holder, with all the pushes that were reported meanwhile; a push that might
//                              overflow the optimizer goes alone, and is tried first

#include "actors/topologies/parameter_server/messages.hpp"
#include "actors/topologies/wiring.hpp"

namespace troupe {

/// Whether trainers take steps on copies of their own.
constexpr bool steps_locally(ParameterServer::Mode mode) {
  return mode == ParameterServer::Mode::geo || mode == ParameterServer::Mode::elastic;
}

using TrainerStates = std::map<std::uint32_t, TrainerState>;

/// Its section of a checkpoint.
struct SavedServers {
  static constexpr const char* section = "parameter_server";
  static constexpr std::uint64_t version = 1;

  /// Tells this run's shards from another's.
  std::uint64_t run = 0;
  /// How many nodes held them.
  std::uint32_t servers = 0;
  /// Under geo and elastic, by their numbers.
  TrainerStates trainers{};

  void serialize(auto& archive) { archive(run, servers, trainers); }
};

std::unique_ptr<Driver> make_server_driver(Coordinator& coordinator, const ParameterServer& options,
                                           const SavedServers& saved);
/// The node's model: it reads the shards for evaluations, checkpoints and the host. `tables` is null without any.
std::shared_ptr<Actor> make_shard_reader(const ActorArgs& args, const std::shared_ptr<LiveTables>& tables);
/// Pulls what the trainer of the same index needs, and pushes what it computes.
std::shared_ptr<Actor> make_shard_client(const ActorArgs& args, const ParameterServer& options, WorkerId feeder_thread);

}  // namespace troupe
