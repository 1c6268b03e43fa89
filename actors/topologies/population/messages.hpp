#pragma once

// What a population's actors say to each other. topology.hpp shows the order.

#include <set>

#include "actors/compute/work.hpp"

namespace troupe {

/// Where a member's state is to be had. States never change, and their numbers are never used again.
struct StateLocation {
  /// 0 for first weights.
  std::uint64_t state = 0;
  NodeId holder = 0;

  void serialize(auto& archive) { archive(state, holder); }
};

/// Some steps of one member. A store that is sent the same interval again does not run it again.
struct Interval {
  /// Also of the state that it makes, if it `keeps` one.
  std::uint64_t number = 0;
  bool keeps = true;
  /// The trainer's place on its node, and its number in the cluster.
  std::uint32_t slot = 0;
  std::uint32_t trainer = 0;
  StateLocation from{};
  /// Its noise is added only if the interval begins it.
  Stretch stretch{};
  /// The member's step count before and after it.
  Range steps{};
  std::uint64_t total_steps = 0;
  bool validates = false;
  bool measures = false;

  void serialize(auto& archive) {
    archive(number, keeps, slot, trainer, from, stretch, steps, total_steps, validates, measures);
  }
};

/// From a store to a runner, which answers IntervalReport. It replaces any earlier one. With none, the runner rests.
struct RunInterval {
  std::optional<Interval> interval{};
  LocalState from{};
};

struct IntervalReport {
  std::uint64_t number = 0;
  std::vector<LocalStep> steps{};
  Scores validation{};
  /// The member threw, and the interval has made no state.
  std::optional<Stop> failure{};
  double training_seconds = 0;
  double validation_seconds = 0;
  /// Of the member's own job.
  std::uint64_t steps_in_an_epoch = 1;
  /// The coordinator takes it from its own node, so it does not travel.
  LocalState made{};

  void serialize(auto& archive) {
    archive(number, steps, validation, failure, training_seconds, validation_seconds, steps_in_an_epoch);
  }
};

/// To a store, which answers Obtained once it has the state.
struct Obtain {
  StateLocation from{};

  void serialize(auto& archive) { archive(from); }
};

struct Obtained {
  std::uint64_t number = 0;
  /// As in IntervalReport.
  LocalState state{};

  void serialize(auto& archive) { archive(number); }
};

struct RequestState {
  std::uint64_t number = 0;

  void serialize(auto& archive) { archive(number); }
};

struct StateSent {
  std::uint64_t number = 0;
  LocalState state{};

  void serialize(auto& archive) { archive(number, state); }
};

/// From a coordinator that has taken over. The store gives up its intervals, and answers HeldStates.
struct ListStates {
  std::uint64_t round = 0;

  void serialize(auto& archive) { archive(round); }
};

struct HeldStates {
  std::uint64_t round = 0;
  std::set<std::uint64_t> numbers{};
  /// As in IntervalReport.
  std::map<std::uint64_t, LocalState> states{};

  void serialize(auto& archive) { archive(round, numbers); }
};

/// The store drops all other states.
struct Retain {
  std::set<std::uint64_t> numbers{};

  void serialize(auto& archive) { archive(numbers); }
};

/// A state that the store has becomes its node's latest weights.
struct PublishState {
  std::uint64_t number = 0;
  std::uint64_t step = 0;
  std::optional<std::uint32_t> member{};

  void serialize(auto& archive) { archive(number, step, member); }
};

}  // namespace troupe
