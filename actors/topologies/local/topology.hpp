#pragma once

// Replicas that step alone, under a Method: a host's own, or local SGD, mixing, gossip or threshold sharing.
// One round, on each node:
//
//   driver --RoundRequest--> model <--Work, Computed--> trainers <--Fetch, FetchedBatch--> feeders   (for each batch)
//                            model --Sent--> another replica's node                         (Replica::send)
//                            model <--Reduce, Averaged--> averager <--> other averagers     (Round::reduce)
//                            model --Shared--> all nodes                                    (Round::gather)
//   driver <--RoundReport-- model
//   driver --Commit--> model

#include "actors/topologies/local/messages.hpp"
#include "actors/topologies/wiring.hpp"

namespace troupe {

struct CheckedMethod {
  std::shared_ptr<const Method> method;
  MethodSpec spec;
  /// The most floats that a replica may send, give or keep at once.
  std::size_t most_floats = 0;
};

/// Its section of a checkpoint. The model's weights and vectors are the checkpoint's own.
struct SavedMethod {
  static constexpr const char* section = "method";
  static constexpr std::uint64_t version = 1;

  /// The model's.
  std::uint64_t updates = 0;
  std::vector<double> numbers{};
  ReplicaStates replicas{};

  void serialize(auto& archive) { archive(updates, numbers, replicas); }
};

std::unique_ptr<Driver> make_method_driver(Coordinator& coordinator, const CheckedMethod& method,
                                           const SavedMethod& saved);
/// The node's model: it runs the node's replicas through each round, and keeps their states between rounds.
std::shared_ptr<Actor> make_method_runner(const ActorArgs& args, const CheckedMethod& method);

}  // namespace troupe
