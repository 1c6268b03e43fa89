#pragma once

#include "actors/record.hpp"
#include "actors/runtime/lease.hpp"

namespace troupe {

/// The leader's count of its voters' answers. A record is committed once half of them hold it, and their answers
/// extend the lease. A successor needs more than half of the votes, so it always hears from one of those.
/// The voters change by Raft's joint consensus: to both sets, and once that is committed, to the new one.
class Quorum {
 public:
  /// Without a record, the leader begins alone.
  Quorum(NodeId leader, const Record* inherited, Lease& lease, Seconds lease_time, Time now);

  [[nodiscard]] const Voters& voters() const { return voters_; }
  /// No other node can lead, so all is committed at once.
  [[nodiscard]] bool is_alone() const { return voters_.size() == 1 && voters_[0].size() == 1; }
  /// Of the last record, and of the last that is committed.
  [[nodiscard]] std::uint64_t index() const { return index_; }
  [[nodiscard]] std::uint64_t committed() const { return committed_; }
  [[nodiscard]] bool has_committed_its_voters() const { return committed_ >= voters_since_; }
  /// Half of the voters were following this leader at that time, or later.
  [[nodiscard]] Time confirmed_at() const { return confirmed_at_; }

  [[nodiscard]] Seconds lease_time() const { return lease_time_; }

  /// The lease must run out before any voter would give the leader up.
  void limit_lease_time(Seconds patience, Time now);
  /// Takes one step towards the wanted voters, if the last is committed. Returns whether it did. A record must follow.
  bool move_towards(const std::set<NodeId>& wanted, Time now);
  /// Call it for each record or ping that is sent.
  void note_sent(bool is_record, Time now);
  void acknowledge(NodeId node, std::uint64_t index, Time sent_at);
  /// The node is leaving, and will never vote again.
  void excuse(NodeId node);

 private:
  struct Answer {
    std::uint64_t index = 0;
    Time sent_at{};
  };

  /// The highest value that half of each set have reached.
  template <class Value>
  [[nodiscard]] Value reached(Value Answer::* field) const;
  void count();

  Voters voters_;
  Lease& lease_;
  Seconds lease_time_;
  std::uint64_t index_;
  std::uint64_t voters_since_;
  std::uint64_t committed_ = 0;
  Time sent_at_;
  Time confirmed_at_;
  Time lease_from_;
  std::map<NodeId, Answer> answers_;
  std::size_t excused_ = 0;
  std::size_t answers_since_sending_ = 0;
};

}  // namespace troupe
