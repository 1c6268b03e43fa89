#pragma once

#include <deque>

#include "actors/coordinator/progress_tracker.hpp"
#include "actors/topologies/population/registry.hpp"
#include "actors/topologies/population/selection.hpp"

namespace troupe {

/// One interval of all members. Nothing of it counts until it is committed, so it can be given up at any time.
class PopulationRound {
 public:
  struct Pace {
    double seconds = 0;
    /// Of the run, at the round's end.
    double elapsed_seconds = 0;
    std::uint32_t nodes = 0;
  };

  /// It adds the branches that the members begin. `changes` are the run's own.
  PopulationRound(const CheckedJob& checked, const CheckedPopulation& population, LineageTree& lineages,
                  std::vector<NextMember> next_members, Range steps, const Hyperparameters& changes);

  /// Gives free trainers an interval. Returns whether all are run, and their states are safe.
  bool dispatch(StateRegistry& registry);
  void collect(const StateRegistry::Route& route, IntervalReport report);
  void repeat(const StateRegistry::Route& route);
  void add_states(std::set<StateId>& ids) const;

  /// The first member's failure, if every one that ran has thrown.
  [[nodiscard]] std::optional<Stop> total_failure() const;
  /// Puts the members in the lineages.
  TakenRound commit(Pace pace);
  /// After that: step by step, and in each the members in order, as long as they have not stopped.
  std::optional<Event> next_event();

 private:
  struct MemberInterval {
    MemberRecord record{};
    /// Nothing for a member that has stopped.
    std::optional<StateRegistry::Route> route{};
    std::optional<IntervalReport> report{};
  };

  [[nodiscard]] StateRegistry::Route route_for(std::uint32_t member, const NextMember& next_member,
                                               const Hyperparameters& changes);
  void enter(std::uint32_t member, TakenRound& taken);
  [[nodiscard]] bool is_evaluated() const;
  StepEvent event_of(std::uint32_t member, std::uint64_t index);

  const CheckedJob& checked_;
  const CheckedPopulation& population_;
  LineageTree& lineages_;
  Range steps_;
  std::vector<MemberInterval> intervals_;
  std::deque<std::uint32_t> waiting_;
  std::size_t running_ = 0;

  Pace pace_;
  double step_seconds_ = 0;
  std::uint64_t events_ = 0;
  std::optional<EpochEvent> epoch_;
};

}  // namespace troupe
