#pragma once

// Which samples a step or an evaluation has. For data that every node holds, that follows from the job alone.

#include "actors/job/checked_job.hpp"
#include "storage/progress.hpp"

namespace troupe {

struct Node;

/// A node's or a trainer's work: `samples` are cut evenly into the portions `cut`, and it computes `mine` of those.
/// With no cut, each portion has all the samples.
struct Assignment {
  Split split = Split::train;
  std::uint64_t step = 0;
  std::uint64_t epoch = 0;
  /// Positions in the epoch's order.
  Range samples{};
  Range cut{};
  Range mine{};
  /// How many portions there are on all nodes.
  std::uint64_t portions = 0;
  /// In place of the job's, for a member of a population.
  std::optional<std::uint64_t> members_seed{};
  /// In place of the node, for a member with a job of its own. It does not travel.
  std::shared_ptr<const Node> variant{};

  bool operator==(const Assignment&) const = default;
  void serialize(auto& archive) { archive(split, step, epoch, samples, cut, mine, portions, members_seed); }
};

/// A job without data has one endless epoch.
std::uint64_t steps_in_an_epoch(const CheckedJob& checked);
/// With so many steps in an epoch. 0 where it is not known.
std::uint64_t total_steps_of(const CheckedJob& checked, std::uint64_t epoch_steps);
DataPosition position_after(const CheckedJob& checked, std::uint64_t step);

// These give one trainer all the portions.

Assignment whole_step(const CheckedJob& checked, std::uint64_t step);
Assignment whole_evaluation(const CheckedJob& checked, Split split, std::uint64_t step);

}  // namespace troupe
