#pragma once

#include <map>
#include <vector>

#include "actors/coordinator/node_list.hpp"
#include "actors/job/batches.hpp"

namespace troupe {

/// A round's work.
struct WorkPlan {
  /// One for every node. Those with portions come first, in the order of their portions.
  std::vector<std::pair<NodeId, Assignment>> assignments{};
  std::uint32_t busy_nodes = 0;
  std::uint64_t samples = 0;
  /// Where the data stands once a step is committed.
  DataPosition after{};

  /// So that two plans can be gone through side by side.
  void sort_by_node();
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

/// Cuts the data into portions, and assigns them to the nodes. For replayable data the cut follows from the job alone.
class Partitioner {
 public:
  Partitioner(const CheckedJob& checked, const NodeList& nodes) : checked_(checked), nodes_(nodes) {}

  /// Slow nodes get fewer portions in later steps. 0 seconds means that the node had none.
  static void note_pace(NodeList::Entry& node, double portion_seconds);

  /// With `copies`, there are that many portions, and each has the whole batch.
  [[nodiscard]] WorkPlan step(std::uint64_t step, const DataPosition& position, std::uint64_t copies = 0);
  /// A few of the steps that follow it, as far as they are known and no validation comes between.
  [[nodiscard]] std::vector<WorkPlan> steps_after(std::uint64_t step, const WorkPlan& plan, std::uint64_t copies);
  /// With no portions if the job lacks that split.
  [[nodiscard]] WorkPlan evaluation(const CheckedJob& scored, Split split, std::uint64_t step);
  /// Shares out so many equal pieces of work, such as replicas, as portions without samples.
  [[nodiscard]] WorkPlan share(std::uint64_t count);
  [[nodiscard]] WorkPlan nothing() const;

  /// What the node's training data goes by in a DataPosition.
  [[nodiscard]] std::uint64_t key_of(const NodeList::Entry& entry) const;
  [[nodiscard]] std::vector<Range> unused(const NodeList::Entry& entry, const DataPosition& position) const;
  /// The samples left in this epoch, or waiting in streams.
  [[nodiscard]] std::uint64_t samples_left(const DataPosition& position) const;
  /// False while a stream is open.
  [[nodiscard]] bool is_complete() const;
  /// 0 where it is not known.
  [[nodiscard]] std::uint64_t total_steps() const;

 private:
  [[nodiscard]] bool is_local(Split split) const;
  [[nodiscard]] WorkPlan share_portions_of(Assignment whole);
  [[nodiscard]] WorkPlan cut_by_node(const Assignment& pattern, const std::vector<Range>& samples) const;

  const CheckedJob& checked_;
  const NodeList& nodes_;
  std::vector<Capacity> shared_among_;
  std::map<std::uint64_t, std::vector<std::uint64_t>> shares_;
};

}  // namespace troupe
