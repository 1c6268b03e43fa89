#pragma once

#include <deque>

#include "actors/coordinator/driver.hpp"
#include "actors/coordinator/node_list.hpp"
#include "actors/coordinator/progress_tracker.hpp"
#include "actors/shards/messages.hpp"

namespace troupe {

/// The chain of commits. Only its head is kept: the next is not made until every copy has it. A commit's steps go
/// into the tracker when the shards have answered.
class CommitLog {
 public:
  /// Steps, and the update that they make together.
  struct Entry {
    ShardUpdate update{};
    std::vector<TakenStep> steps{};
    /// Under geo and elastic: the trainer's node, and its index there.
    std::optional<std::pair<NodeId, std::uint32_t>> trainer{};
  };

  explicit CommitLog(ProgressTracker& tracker) : tracker_(tracker) {}

  [[nodiscard]] bool has_begun() const { return head_.has_value(); }
  [[nodiscard]] const ShardCommit& head() const { return head_.value(); }
  [[nodiscard]] bool is_pending() const { return pending_.has_value(); }
  /// The trainer's last ticket in this chain, or 0.
  [[nodiscard]] std::uint64_t last_ticket_of(NodeId node, std::uint32_t index) const;

  /// Begins a new chain, from where the tracker stands. A run that has no name yet takes `id` for it.
  void begin(std::uint64_t id, std::uint64_t run, std::uint32_t shards);
  /// Goes on from an earlier coordinator's head, unless the tracker is further. Returns whether it did.
  bool adopt(const ShardCommit& head, std::vector<Evaluation> evaluations);
  void append_steps(std::uint64_t id, const NodeList& members, std::vector<Entry> entries);
  /// The next commit should make the shards keep their weights as the best.
  void want_best() { wants_best_ = true; }
  [[nodiscard]] bool wants_best() const { return wants_best_; }
  void append_best(std::uint64_t id, const NodeList& members);
  /// Call it when all copies have the head. It does nothing if the head is not pending.
  void settle();

  /// The next step that listeners have not yet heard of.
  std::optional<Announcement> next_event();

 private:
  /// What the tracker and the deciding listeners need of a step.
  struct RecordedStep {
    LossSums training{};
    DataPosition after{};
    double seconds = 0;
    double lr = 0;
    std::uint64_t staleness = 0;
    std::uint32_t nodes = 0;
    std::map<std::string, double> gradient_norms{};
    /// As in NonFinite. They are empty unless the step was skipped.
    std::string bad_actor{};
    std::string bad_value{};

    void serialize(auto& archive) {
      archive(training, after, seconds, lr, staleness, nodes, gradient_norms, bad_actor, bad_value);
    }
  };

  /// The run as it stood before its last steps, and those steps. A later coordinator goes on from there, so its
  /// listeners decide all that came after once more, and nothing that they decided can be lost halfway.
  struct Record {
    Progress before{};
    std::optional<std::uint64_t> last_evaluated{};
    std::vector<RecordedStep> steps{};
    std::map<NodeId, std::map<std::uint32_t, std::uint64_t>> last_tickets{};

    void serialize(auto& archive) { archive(before, last_evaluated, steps, last_tickets); }
  };

  void open_record();
  void append(std::uint64_t id, std::uint64_t generation, ShardCommit commit);

  ProgressTracker& tracker_;
  std::optional<ShardCommit> head_;
  /// The head's.
  Record record_;
  std::optional<std::vector<Entry>> pending_;
  bool wants_best_ = false;
  std::deque<Announcement> unheard_;
};

}  // namespace troupe
