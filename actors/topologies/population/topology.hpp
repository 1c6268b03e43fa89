#pragma once

// A population. One member's interval, of which each trainer has one at a time:
//
//   driver --Interval--> store <--RequestState, StateSent--> a store that has the member's state, if this one lacks it
//                        store --RunInterval--> runner <--Work, Computed--> trainer <--Fetch, FetchedBatch--> feeder
//   driver <--IntervalReport-- store <--IntervalReport-- runner
//   driver <--Obtain, Obtained--> a second node's store, which copies the new state
//
// Once all members have run theirs, the driver tells the listeners, ranks them, and shows the best on all nodes.

#include "actors/topologies/population/halving.hpp"
#include "actors/topologies/population/lineage_tree.hpp"
#include "actors/topologies/population/messages.hpp"
#include "actors/topologies/wiring.hpp"

namespace troupe {

/// With its defaults filled in.
struct CheckedPopulation : Population {
  /// Null under evolution strategies.
  std::shared_ptr<const SelectionRule> rule{};
  bool higher_is_better = false;
  bool ranks_by_validation = false;
  std::uint32_t ensemble = 0;
  /// Only under halving and Hyperband.
  std::optional<Rungs> rungs{};
  /// The most steps in a round. It is the interval, except between rungs that lie far apart.
  std::uint64_t longest_round = 0;

  [[nodiscard]] std::uint64_t end_of_round_after(std::uint64_t step) const {
    const std::uint64_t end = step + longest_round - (step % longest_round);
    return rungs ? std::min(end, rungs->rung_after(step)) : end;
  }
};

/// Its section of a checkpoint. The checkpoint's own weights are the leading member's.
struct SavedPopulation {
  static constexpr const char* section = "population";
  static constexpr std::uint64_t version = 1;

  LineageTree lineages{};
  std::map<StateId, LocalState> states{};

  void serialize(auto& archive) { archive(lineages, states); }
};

std::unique_ptr<Driver> make_population_driver(Coordinator& coordinator, const CheckedPopulation& population,
                                               const SavedPopulation& saved);
/// The node's model, which also owns its copies of members' states.
std::shared_ptr<Actor> make_state_store(const ActorArgs& args);
/// Takes one member at a time through an interval, with the trainer of the same index.
std::shared_ptr<Actor> make_member_runner(const ActorArgs& args, const CheckedPopulation& population);

}  // namespace troupe
