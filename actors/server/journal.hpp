#pragma once

#include <deque>

#include "actors/coordinator/ledger.hpp"
#include "actors/server/errand.hpp"

namespace troupe {

/// The chain of commits. Only its head is kept: the next is not made until every copy has it. Once made, a commit is
/// never taken back, and its steps go into the ledger when the shards have answered.
class Journal {
 public:
  /// Steps, and the update that they make together.
  struct Entry {
    ShardUpdate update{};
    std::vector<TakenStep> steps{};
  };

  explicit Journal(Ledger& ledger) : ledger_(ledger) {}

  [[nodiscard]] bool has_begun() const { return head_.has_value(); }
  [[nodiscard]] const ShardCommit& head() const { return head_.value(); }
  [[nodiscard]] bool is_pending() const { return pending_.has_value(); }

  void begin(std::uint64_t id, std::uint32_t shards);
  /// Goes on from an earlier coordinator's head, unless the ledger is further. Returns whether it did.
  bool adopt(const ShardCommit& head);
  void append(std::uint64_t id, std::uint64_t generation, std::vector<Entry> entries, bool keeps_best);
  /// With the shards' answers to the head. It does nothing if the head is not pending.
  void settle(const Errand::Answers& answers);

  /// Those that listeners have not yet heard of.
  [[nodiscard]] bool has_events() const { return !events_.empty(); }
  StepEvent take_event();

 private:
  Ledger& ledger_;
  std::optional<ShardCommit> head_;
  std::optional<std::vector<Entry>> pending_;
  std::deque<StepEvent> events_;
};

}  // namespace troupe
