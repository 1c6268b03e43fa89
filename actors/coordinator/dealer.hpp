#pragma once

#include <map>
#include <vector>

#include "actors/checked_job.hpp"
#include "comm/membership.hpp"
#include "storage/progress.hpp"

namespace troupe {

/// A round's work.
struct Deal {
  /// One for every node. Those with portions come first, in the order of their portions.
  std::vector<std::pair<NodeId, Assignment>> hands{};
  std::uint32_t busy_nodes = 0;
  std::uint64_t samples = 0;
  /// Where the data stands once a step is committed.
  DataPosition after{};

  [[nodiscard]] Assignment hand_of(NodeId node) const;
};

struct Capacity {
  std::uint32_t trainers = 0;
  /// How many times longer than the fastest node it takes over a portion.
  std::uint32_t slowness = 1;

  bool operator==(const Capacity&) const = default;
};

/// How many of `portions` each node takes. Each gets a power of two where that costs little
/// time, because it can then add them all up before it sends anything.
std::vector<std::uint64_t> share_portions(std::uint64_t portions, const std::vector<Capacity>& nodes);

/// With so many samples in an epoch. 0 where it is not known.
std::uint64_t total_steps_of(const CheckedJob& checked, std::uint64_t samples);

// For replayable data, as if one trainer had all the portions.

Assignment whole_step(const CheckedJob& checked, std::uint64_t step);
DataPosition position_after(const CheckedJob& checked, std::uint64_t step);
Assignment whole_evaluation(const CheckedJob& checked, Split split, std::uint64_t step);
/// A job without data has one endless epoch.
std::uint64_t steps_in_an_epoch(const CheckedJob& checked);

/// Cuts the data into portions and deals them to the nodes. For replayable data the cut follows from the job alone.
class Dealer {
 public:
  Dealer(const CheckedJob& checked, const Membership& membership) : checked_(checked), membership_(membership) {}

  /// Slow nodes get fewer portions in later steps. 0 seconds means that the node had none.
  static void note_pace(Membership::Entry& node, double portion_seconds);

  [[nodiscard]] Deal step(std::uint64_t step, const DataPosition& position);
  /// A few of the steps that follow it, as far as they are known and no validation comes between.
  [[nodiscard]] std::vector<Deal> steps_after(std::uint64_t step, const Deal& deal);
  /// With no portions if the job lacks that split.
  [[nodiscard]] Deal evaluation(Split split, std::uint64_t step);
  /// With a portion for each of those that step alone.
  [[nodiscard]] Deal replicas(std::uint64_t step);
  [[nodiscard]] Deal nothing() const;

  /// What the node's training data goes by in a DataPosition.
  [[nodiscard]] std::uint64_t key_of(const Membership::Entry& entry) const;
  [[nodiscard]] std::vector<Range> unused(const Membership::Entry& entry, const DataPosition& position) const;
  /// The samples left in this epoch, or waiting in streams.
  [[nodiscard]] std::uint64_t samples_left(const DataPosition& position) const;
  /// False while a stream is open.
  [[nodiscard]] bool is_complete() const;
  /// 0 where it is not known.
  [[nodiscard]] std::uint64_t total_steps() const;

 private:
  [[nodiscard]] bool is_local(Split split) const;
  [[nodiscard]] Deal deal_shared(Assignment whole);
  [[nodiscard]] Deal deal_local(const Assignment& pattern, const std::vector<Range>& samples) const;

  const CheckedJob& checked_;
  const Membership& membership_;
  std::vector<Capacity> shared_among_;
  std::map<std::uint64_t, std::vector<std::uint64_t>> shares_;
};

}  // namespace troupe
