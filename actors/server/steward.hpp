#pragma once

#include "actors/node.hpp"
#include "actors/server/journal.hpp"

namespace troupe {

/// Puts the shards in order after each change of membership, while nobody trains. It finds the copies that are
/// current, brings those that missed the last commit up to date, and makes new copies. If a shard has none, it takes
/// the whole run back to the last checkpoint. It can be interrupted at any point, and begun again.
class Steward {
 public:
  /// What it needs of the coordinator.
  struct Office {
    std::function<std::uint64_t()> new_number;
    std::function<void(Seconds)> wake_after;
    /// The shards cannot be put in order.
    std::function<void(const Stop&)> give_up;
    std::function<bool()> may_go_back;
    std::function<void(Progress)> go_back_to;
  };

  Steward(const Node& node, Stage& stage, Membership& members, Ledger& ledger, Journal& journal, Errand& errand,
          Office office)
      : node_(node),
        stage_(stage),
        members_(members),
        ledger_(ledger),
        journal_(journal),
        errand_(errand),
        office_(std::move(office)) {}

  /// What the run starts from, and then each checkpoint: where the run returns to if a shard has no copy.
  void start_from(const ModelState& first);
  void fall_back_on(const Checkpoint& checkpoint);
  [[nodiscard]] const SavedTables& last_saved() const { return origin_.tables; }

  /// Those of a resumed run may be about to come back, with more than its checkpoint has.
  bool waits_for_earlier_servers();
  void begin();
  /// Goes on, if it has been waiting for a lost shard to turn up. A run that is aborted does not wait.
  bool resume(bool is_aborted);
  [[nodiscard]] bool has_begun() const { return generation_ == members_.generation(); }
  [[nodiscard]] bool is_open() const { return has_begun() && is_open_; }
  [[nodiscard]] const Holders& holders() const { return holders_; }

 private:
  struct Origin {
    ModelState state{};
    Progress progress{};
    SavedTables tables{};
    std::optional<Move::Source> rows{};
    /// The commit that it is of, if that is in the journal's chain.
    std::uint64_t commit = 0;
  };

  void choose_head();
  void catch_up();
  [[nodiscard]] std::vector<NodeId> choose_servers();
  [[nodiscard]] std::vector<std::uint32_t> parts_to_load() const;
  [[nodiscard]] std::vector<NodeId> nodes_with(std::uint32_t part) const;
  [[nodiscard]] bool is_lost(std::uint32_t shard) const { return current_[shard].empty(); }
  [[nodiscard]] bool must_go_back() const;
  /// Why it cannot, or else null.
  [[nodiscard]] const char* obstacle_to_going_back() const;
  [[nodiscard]] bool wait_for(Seconds patience);
  bool waits_for_lost_shards();
  void go_back();
  void arrange();
  void move_rows();
  void open(bool for_good);

  const Node& node_;
  Stage& stage_;
  Membership& members_;
  Ledger& ledger_;
  Journal& journal_;
  Errand& errand_;
  Office office_;

  Origin origin_;
  std::uint64_t generation_ = 0;
  bool is_open_ = false;
  bool has_opened_ = false;
  Errand::Answers survey_;
  /// For each shard, the nodes with a good copy.
  Holders current_;
  Holders holders_;
  std::vector<NodeId> leavers_;
  std::optional<Time> missing_since_;
  Time wakes_at_;
};

}  // namespace troupe
