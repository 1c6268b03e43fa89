#pragma once

// Sync averaging. One step, on each node:
//
//   driver --Step--> model --Work--> trainers <--Fetch, FetchedBatch--> feeders
//                                       |
//                                    Computed
//                                       v
//                    model <--Averaged-- averager <--Contribution, ReducedSlice--> other nodes' averagers
//   driver <--StepReport-- model
//   driver --Commit--> model
//   coordinator <--NewState-- model, if the step waited for the commit to be written in place
//
// A rollout's moves go to the first node alone, whose model learns from them and sends LearntState to all models.

#include "actors/compute/gradient_estimator.hpp"
#include "actors/topologies/wiring.hpp"

namespace troupe {

struct Step {
  std::uint64_t round = 0;
  Assignment work{};
  /// The steps that will probably follow, for the feeders to prepare.
  std::vector<Assignment> next{};
  /// As in Reduce. Empty if they are the last step's.
  std::vector<NodeId> nodes{};
  std::uint32_t slices = 0;
  UpdateSettings update{};

  void serialize(auto& archive) { archive(round, work, next, nodes, slices, update); }
};

/// A node has computed the next state, and holds it beside the current one, or has proved that it will be finite.
struct StepReport {
  std::uint64_t round = 0;
  std::optional<NonFinite> fault{};
  RoundCost cost{};
  /// What the node scored of a stream, if the averagers have not summed that.
  LossSums own_scoring{};

  // The driver takes these from its own node, so they do not travel.
  LossSums training{};
  LossSums scoring{};
  std::map<std::string, double> norms{};
  /// Nothing if the step waits for the commit.
  std::optional<ModelState> state{};

  void serialize(auto& archive) { archive(round, fault, cost, own_scoring); }
};

using Estimator = std::shared_ptr<const GradientEstimator>;

/// Without an estimator, the gradient comes from the backward pass.
Wiring sync_wiring(const Estimator& estimator);
std::unique_ptr<Driver> make_sync_driver(Coordinator& coordinator, const Estimator& estimator);
std::shared_ptr<Actor> make_sync_model(const ActorArgs& args, const Estimator& estimator);

}  // namespace troupe
