#pragma once

// What a population's actors say to each other. actors/topologies/population.cpp shows the order.

#include <set>

#include "comm/messages.hpp"

namespace troupe {

/// Where a member's state is to be had. States never change, and their numbers are never used again.
struct Whereabouts {
  /// 0 for first weights.
  std::uint64_t state = 0;
  NodeId holder = 0;

  void serialize(auto& archive) { archive(state, holder); }
};

/// Some steps of one member. A vault that is sent the same leg again does not run it again.
struct Leg {
  /// Also of the state that it makes, if it `keeps` one.
  std::uint64_t number = 0;
  bool keeps = true;
  /// The trainer's place on its node, and its number in the cluster.
  std::uint32_t seat = 0;
  std::uint32_t trainer = 0;
  Whereabouts from{};
  /// Its noise is added only if the leg begins it.
  Stretch stretch{};
  /// The member's step count before and after it.
  Range steps{};
  std::uint64_t total_steps = 0;
  bool validates = false;
  bool measures = false;

  void serialize(auto& archive) {
    archive(number, keeps, seat, trainer, from, stretch, steps, total_steps, validates, measures);
  }
};

struct LegStep {
  Tally training{};
  double lr = 0;
  std::optional<NonFinite> fault{};
  std::map<std::string, double> norms{};

  void serialize(auto& archive) { archive(training, lr, fault, norms); }
};

struct LegReport {
  std::uint64_t number = 0;
  std::vector<LegStep> steps{};
  Scores validation{};
  /// The member threw, and the leg has made no state.
  std::optional<Stop> failure{};
  double training_seconds = 0;
  double validation_seconds = 0;
  /// The coordinator takes it from its own node, so it does not travel.
  MemberState made{};

  void serialize(auto& archive) { archive(number, steps, validation, failure, training_seconds, validation_seconds); }
};

/// To a vault, which answers Obtained once it has the state.
struct Obtain {
  Whereabouts from{};

  void serialize(auto& archive) { archive(from); }
};

struct Obtained {
  std::uint64_t number = 0;
  /// As in LegReport.
  MemberState state{};

  void serialize(auto& archive) { archive(number); }
};

struct Borrow {
  std::uint64_t number = 0;

  void serialize(auto& archive) { archive(number); }
};

struct Lent {
  std::uint64_t number = 0;
  MemberState state{};

  void serialize(auto& archive) { archive(number, state); }
};

/// The vault drops all other states.
struct Retain {
  std::set<std::uint64_t> numbers{};

  void serialize(auto& archive) { archive(numbers); }
};

/// A state that the vault has becomes its node's latest weights.
struct Show {
  std::uint64_t number = 0;
  std::uint64_t step = 0;

  void serialize(auto& archive) { archive(number, step); }
};

}  // namespace troupe
