#pragma once

#include <array>
#include <span>
#include <unordered_map>
#include <vector>

#include "actors/messages.hpp"

namespace troupe {

/// The coordinator's list of the nodes in a run. Each change starts a generation, and work goes on once every
/// node has confirmed it.
class NodeList {
 public:
  struct Entry {
    Peer peer{};
    std::array<DataShare, 3> data{};
    /// The last before it came, or came back.
    std::uint64_t generation_before = 0;
    bool has_state = false;
    /// It holds the very record that this coordinator has taken over from, and all that goes with it.
    bool has_record = false;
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
  NodeList(NodeId leader, std::uint64_t first) : leader_(leader), generation_(first) {}

  void count_from(std::uint64_t generation) { generation_ = generation; }
  void add(NodeId node, const Hello& hello, bool may_lead = false, bool has_record = false);
  void remove(NodeId node);
  /// Links must be made again, though nobody has come or gone.
  void unsettle() { changed_ = true; }
  /// Starts a generation. The roster must go to every node.
  Roster regroup();
  void confirm(NodeId node, std::uint64_t generation);

  [[nodiscard]] bool needs_regrouping() const { return changed_; }
  [[nodiscard]] bool is_settled() const;
  [[nodiscard]] std::uint64_t generation() const { return generation_; }

  /// Those that are left of the last roster. The leader comes first.
  [[nodiscard]] std::span<const Entry> entries() const { return std::span(entries_).first(in_roster_); }
  /// The same, and then the newcomers that wait for the next generation.
  [[nodiscard]] std::span<const Entry> everyone() const { return entries_; }
  [[nodiscard]] Entry* find(NodeId node);
  [[nodiscard]] std::uint32_t trainers() const;
  /// Those of the last roster that could take over from each other, or else only the leader.
  [[nodiscard]] const std::set<NodeId>& voters() const { return voters_; }

 private:
  void index_entries();

  NodeId leader_;
  std::vector<Entry> entries_;
  std::unordered_map<NodeId, std::size_t> places_;
  std::set<NodeId> voters_{leader_};
  /// Of the generation.
  std::size_t unconfirmed_ = 0;
  std::size_t in_roster_ = 0;
  std::uint64_t generation_;
  bool has_regrouped_ = false;
  bool changed_ = false;
};

/// "node 2 (10.0.0.5:4100)"
std::string name_of(const Peer& peer);

}  // namespace troupe
