#pragma once

// A population's members and their ancestry. They are in its section of a checkpoint: a change needs a new version.

#include <map>
#include <vector>

#include "core/state.hpp"
#include "troupe/result.hpp"

namespace troupe {

/// Names a member's state by its branch and step. Each branch records its parent and its settings, so a state can be
/// computed again if every copy is lost.
struct StateId {
  /// 0 stands for weights that have not been made yet.
  std::uint64_t branch = 0;
  std::uint64_t step = 0;

  auto operator<=>(const StateId&) const = default;
  void serialize(auto& archive) { archive(branch, step); }
};

struct Branch {
  StateId parent{};
  Stretch stretch{};

  void serialize(auto& archive) { archive(parent, stretch); }
};

/// A member, between rounds.
struct MemberRecord {
  StateId at{};
  std::uint64_t seed = 0;
  Hyperparameters settings{};
  std::uint64_t skipped_in_a_row = 0;
  LossSums epoch_loss{};
  LossSums interval_loss{};
  Evaluation evaluation{};
  std::optional<Stop> stopped{};

  void serialize(auto& archive) {
    archive(at, seed, settings, skipped_in_a_row, epoch_loss, interval_loss, evaluation, stopped);
  }
};

struct LineageTree {
  /// All lineages, as one tree.
  std::map<std::uint64_t, Branch> branches{};
  std::uint64_t last_branch = 0;
  /// Empty before the first round.
  std::vector<MemberRecord> members{};
  /// The member whose weights are the run's latest, as it was then.
  std::optional<MemberRecord> leader{};
  /// Of the weights that a listener kept.
  StateId best{};

  /// The oldest first.
  [[nodiscard]] std::vector<Stretch> lineage(StateId id, std::size_t most) const;
  /// Drops the branches that no member, nor the leader or the best, descends from.
  void prune();

  void serialize(auto& archive) { archive(branches, last_branch, members, leader, best); }
};

}  // namespace troupe
