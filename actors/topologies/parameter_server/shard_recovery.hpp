#pragma once

#include "actors/topologies/parameter_server/commit_log.hpp"
#include "actors/topologies/parameter_server/topology.hpp"

namespace troupe {

/// Puts the shards in order after each change of membership, while nobody trains. It finds the copies that are
/// current, brings those that missed the last commit up to date, and makes new copies. If a shard has none, it takes
/// the whole run back to the last checkpoint. It can be cancelled at any point, and begun again.
class ShardRecovery {
 public:
  ShardRecovery(Coordinator& coordinator, const ParameterServer& options, CommitLog& log, const SavedServers& saved)
      : run_(coordinator), options_(options), log_(log), origin_{.run = saved.run}, servers_(saved.servers) {}

  /// Whether the shards are in order for the present generation.
  [[nodiscard]] bool is_done() const { return done_generation_ == nodes_.generation(); }
  /// Throws Unrecoverable.
  Task<> recover();

  /// The run returns to this checkpoint if a shard has no copy left.
  void fall_back_on(const CheckpointContents& saved, const SavedTables& tables);
  [[nodiscard]] const SavedTables& last_saved() const { return origin_.tables; }
  [[nodiscard]] const Holders& holders() const { return holders_; }
  [[nodiscard]] std::uint32_t servers() const { return servers_; }

  /// As in Driver. A successor has no checkpoint to go back to until it has saved one.
  [[nodiscard]] bool survives_leader() const;
  [[nodiscard]] std::string record() const;
  void take_over(const std::string& record);

 private:
  /// What the run started from, or its last checkpoint.
  struct Origin {
    std::uint64_t run = 0;
    ModelState state{};
    Progress progress{};
    SavedTables tables{};
    std::optional<Move::Source> rows{};
    /// The commit that it is of, if that is in the log's chain.
    std::uint64_t commit = 0;
  };

  void note_start();
  [[nodiscard]] std::uint32_t count_servers() const;
  [[nodiscard]] std::uint32_t usual_shards() const;
  [[nodiscard]] const Answer* latest_head() const;
  /// For each shard, the nodes whose copies are at that commit, or can be brought to it.
  [[nodiscard]] Holders holders_at(const ShardCommit& head) const;
  bool waits_for_all_shards();
  void choose_head();
  void ask_to_catch_up();
  [[nodiscard]] std::vector<NodeId> choose_servers();
  [[nodiscard]] std::vector<std::uint32_t> parts_to_load() const;
  [[nodiscard]] std::vector<NodeId> nodes_with(std::uint32_t part) const;
  [[nodiscard]] bool is_lost(std::uint32_t shard) const { return current_[shard].empty(); }
  [[nodiscard]] bool must_go_back() const;
  /// Why it cannot, or else null.
  [[nodiscard]] const char* obstacle_to_going_back() const;
  [[nodiscard]] bool wait_for(Seconds patience);
  bool waits_for_earlier_servers();
  bool waits_for_lost_shards();
  bool waits_for_saved_rows();
  void go_back();
  void ask_to_arrange();
  void ask_to_move_rows();
  void ask_all(const auto& request);

  Coordinator& run_;
  const ParameterServer& options_;
  CommitLog& log_;
  const Node& node_ = run_.node();
  NodeList& nodes_ = run_.nodes();

  Origin origin_;
  bool has_origin_ = true;
  /// On a successor: the generation and the length of the last commit that its record knows.
  std::pair<std::uint64_t, std::uint64_t> recorded_head_;
  std::uint32_t servers_;
  std::uint32_t copies_ = node_.placement.copies;
  std::uint64_t generation_ = 0;
  std::uint64_t done_generation_ = 0;
  std::vector<Reply<Answer>> listed_;
  /// For each shard, the nodes with a good copy.
  Holders current_;
  Holders holders_;
  std::vector<NodeId> leavers_;
  std::optional<Time> missing_since_;
  Time wakes_at_;
};

}  // namespace troupe
