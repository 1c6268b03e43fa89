#pragma once

// A population's books. They are part of the checkpoint format: a change needs a new version.

#include <map>
#include <vector>

#include "core/state.hpp"
#include "troupe/result.hpp"

namespace troupe {

/// Names a member's state by how it came about, so that it can be made again if every copy is lost.
struct Spot {
  /// 0 stands for weights that have not been made yet.
  std::uint64_t branch = 0;
  std::uint64_t step = 0;

  auto operator<=>(const Spot&) const = default;
  void serialize(auto& archive) { archive(branch, step); }
};

struct Branch {
  Spot parent{};
  Stretch stretch{};

  void serialize(auto& archive) { archive(parent, stretch); }
};

/// A member, between rounds.
struct Entrant {
  Spot at{};
  std::uint64_t seed = 0;
  Hyperparameters settings{};
  std::uint64_t skipped_in_a_row = 0;
  Tally epoch_loss{};
  Tally interval_loss{};
  Evaluation evaluation{};
  std::optional<Stop> stopped{};

  void serialize(auto& archive) {
    archive(at, seed, settings, skipped_in_a_row, epoch_loss, interval_loss, evaluation, stopped);
  }
};

struct Pedigree {
  /// All lineages, as one tree.
  std::map<std::uint64_t, Branch> branches{};
  std::uint64_t last_branch = 0;
  /// Empty before the first round.
  std::vector<Entrant> members{};
  /// The member whose weights are the run's latest, as it was then.
  std::optional<Entrant> leader{};
  /// Of the weights that a listener kept.
  Spot best{};

  /// The oldest first.
  [[nodiscard]] std::vector<Stretch> lineage(Spot spot, std::size_t most) const;
  /// Drops the branches that no member, nor the leader or the best, descends from.
  void prune();

  void serialize(auto& archive) { archive(branches, last_branch, members, leader, best); }
};

}  // namespace troupe
