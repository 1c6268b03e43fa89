#pragma once

#include <deque>

#include "actors/coordinator/ledger.hpp"
#include "actors/server/errand.hpp"

namespace troupe {

/// The chain of commits. Only its head is kept: the next is not made until every copy has it. A commit's steps go
/// into the ledger when the shards have answered.
class Journal {
 public:
  /// Steps, and the update that they make together.
  struct Entry {
    ShardUpdate update{};
    std::vector<TakenStep> steps{};
    /// Under geo and elastic: the trainer's node, and its index there.
    std::optional<std::pair<NodeId, std::uint32_t>> trainer{};
  };

  /// A step that listeners have not yet heard of.
  struct News {
    StepEvent event{};
    bool is_from_earlier_coordinator = false;
  };

  explicit Journal(Ledger& ledger) : ledger_(ledger) {}

  [[nodiscard]] bool has_begun() const { return head_.has_value(); }
  [[nodiscard]] const ShardCommit& head() const { return head_.value(); }
  [[nodiscard]] bool is_pending() const { return pending_.has_value(); }
  /// The trainer's last ticket in this chain, or 0.
  [[nodiscard]] std::uint64_t last_ticket_of(NodeId node, std::uint32_t index) const;

  /// Begins a new chain, from where the ledger stands.
  void begin(std::uint64_t id, std::uint32_t shards);
  /// Goes on from an earlier coordinator's head, unless the ledger is further. Returns whether it did.
  bool adopt(const ShardCommit& head, std::vector<Evaluation> evaluations);
  void append_steps(std::uint64_t id, const Membership& members, std::vector<Entry> entries);
  void append_best(std::uint64_t id, const Membership& members);
  /// Call it when all copies have the head. It does nothing if the head is not pending.
  void settle();

  [[nodiscard]] bool has_news() const { return !news_.empty(); }
  News take_news();

 private:
  /// What the ledger and the deciding listeners need of a step.
  struct BookedStep {
    Tally training{};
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
  struct Books {
    Progress before{};
    std::optional<std::uint64_t> last_evaluated{};
    std::vector<BookedStep> steps{};
    std::map<NodeId, std::map<std::uint32_t, std::uint64_t>> last_tickets{};

    void serialize(auto& archive) { archive(before, last_evaluated, steps, last_tickets); }
  };

  void open_books();
  void append(std::uint64_t id, std::uint64_t generation, ShardCommit commit);

  Ledger& ledger_;
  std::optional<ShardCommit> head_;
  /// The head's.
  Books books_;
  std::optional<std::vector<Entry>> pending_;
  std::deque<News> news_;
};

}  // namespace troupe
