#pragma once

#include <deque>

#include "actors/coordinator/ledger.hpp"
#include "actors/population/registry.hpp"
#include "actors/population/selection.hpp"

namespace troupe {

/// One interval of all members. Nothing of it is in the books until it is committed, so it can be given up at any time.
class Round {
 public:
  struct Pace {
    double seconds = 0;
    /// Of the run, at the round's end.
    double elapsed_seconds = 0;
    std::uint32_t nodes = 0;
  };

  /// It adds the branches that the members begin. `changes` are the run's own.
  Round(const CheckedJob& checked, Pedigree& pedigree, std::vector<Starter> starters, Range steps,
        const Hyperparameters& changes);

  /// Gives free trainers a leg. Returns whether all are run, and their states are safe.
  bool deal(Registry& registry);
  void collect(const Registry::Route& route, LegReport report);
  void repeat(const Registry::Route& route);
  void add_spots(std::set<Spot>& spots) const;

  /// The first member's failure, if every one that ran has thrown.
  [[nodiscard]] std::optional<Stop> total_failure() const;
  /// Puts the members in the pedigree.
  TakenRound commit(Pace pace);
  /// After that: step by step, and in each the members in order, as long as they have not stopped.
  std::optional<Event> next_event();

 private:
  struct Heat {
    Entrant entrant{};
    /// Nothing for a member that has stopped.
    std::optional<Registry::Route> route{};
    std::optional<LegReport> report{};
  };

  [[nodiscard]] Registry::Route route_for(std::uint32_t member, const Starter& starter, const Hyperparameters& changes);
  void enter(std::uint32_t member, TakenRound& taken);
  [[nodiscard]] bool is_evaluated() const;
  StepEvent event_of(std::uint32_t member, std::uint64_t index);

  const CheckedJob& checked_;
  Pedigree& pedigree_;
  Range steps_;
  std::vector<Heat> heats_;
  std::deque<std::uint32_t> waiting_;
  std::size_t running_ = 0;

  Pace pace_;
  double step_seconds_ = 0;
  std::uint64_t events_ = 0;
  std::optional<EpochEvent> epoch_;
};

}  // namespace troupe
