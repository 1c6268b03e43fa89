#pragma once

#include <array>
#include <vector>

#include "comm/messages.hpp"

namespace troupe {

/// The coordinator's list of the nodes in a run. Each change starts a generation, and work goes on once every
/// node has confirmed it.
class Membership {
 public:
  struct Entry {
    Peer peer{};
    std::array<Holding, 3> data{};
    bool has_state = false;
    bool ready = false;
    bool leaving = false;
    bool serves = false;
    /// A server leaves only once others have its shards.
    bool may_leave = true;
    /// A running mean, and how many steps it has seen.
    double portion_seconds = 0;
    std::uint64_t timed_steps = 0;
  };

  /// Generations count on from `first`, which should tell them from those of an earlier coordinator.
  explicit Membership(std::uint64_t first) : generation_(first) {}

  void add(NodeId node, const Hello& hello);
  void remove(NodeId node);
  /// Links must be made again, though nobody has come or gone.
  void unsettle() { changed_ = true; }
  /// Starts a generation. The roster must go to every node.
  Roster regroup();
  void confirm(NodeId node, std::uint64_t generation);

  [[nodiscard]] bool needs_regrouping() const { return changed_; }
  [[nodiscard]] bool is_settled() const;
  [[nodiscard]] std::uint64_t generation() const { return generation_; }

  /// The coordinator's node comes first.
  [[nodiscard]] const std::vector<Entry>& entries() const { return entries_; }
  [[nodiscard]] Entry* find(NodeId node);
  [[nodiscard]] std::uint32_t trainers() const;

 private:
  std::vector<Entry> entries_;
  std::uint64_t generation_;
  bool has_regrouped_ = false;
  bool changed_ = false;
};

/// "node 2 (10.0.0.5:4100)"
std::string name_of(const Peer& peer);

}  // namespace troupe
