#include "actors/coordinator/quorum.hpp"

#include <algorithm>
#include <limits>

namespace troupe {

// A successor cannot know whether its voters were committed, so its own first record must do that.
Quorum::Quorum(NodeId leader, const Record* inherited, Lease& lease, Seconds lease_time, Time now)
    : voters_(inherited != nullptr ? inherited->cluster.value().voters : Voters{{leader}}),
      lease_(lease),
      lease_time_(lease_time),
      index_(inherited != nullptr ? inherited->position.index : 0),
      voters_since_(inherited != nullptr ? index_ + 1 : 0),
      lease_from_(now) {
  count();
}

void Quorum::limit_lease_time(Seconds patience, Time now) {
  if (patience <= Seconds(0) || patience >= lease_time_) return;
  lease_time_ = patience;
  // The last answers came at the pace of the longer time.
  lease_from_ = now;
  count();
}

bool Quorum::move_towards(const std::set<NodeId>& wanted, Time now) {
  if (!has_committed_its_voters() || (voters_.size() == 1 && voters_[0] == wanted)) return false;
  if (is_alone()) lease_from_ = now;
  voters_ = voters_.size() == 1 ? Voters{voters_[0], wanted} : Voters{voters_[1]};
  voters_since_ = index_ + 1;
  return true;
}

void Quorum::note_sent(bool is_record, Time now) {
  if (is_record) ++index_;
  sent_at_ = now;
  answers_since_sending_ = 0;
  count();
}

void Quorum::acknowledge(NodeId node, std::uint64_t index, Time sent_at) {
  Answer& answer = answers_[node];
  answer = {std::max(answer.index, index), std::max(answer.sent_at, sent_at)};
  // Counting takes as long as there are nodes, so it is not done for every answer.
  const bool may_be_enough = 2 * (++answers_since_sending_ + excused_) >= voters_.back().size();
  if (may_be_enough && (committed_ < index_ || confirmed_at_ < sent_at_)) count();
}

void Quorum::excuse(NodeId node) {
  answers_[node] = {std::numeric_limits<std::uint64_t>::max(), Time::max()};
  ++excused_;
  count();
}

template <class Value>
Value Quorum::reached(Value Answer::* field) const {
  std::optional<Value> least;
  for (const std::set<NodeId>& set : voters_) {
    std::vector<Value> values;
    values.reserve(set.size());
    for (const NodeId node : set) values.push_back(answers_.contains(node) ? answers_.at(node).*field : Value());
    const auto middle = values.begin() + (std::ssize(values) / 2);
    std::ranges::nth_element(values, middle);
    least = std::min(least.value_or(*middle), *middle);
  }
  return least.value();
}

void Quorum::count() {
  committed_ = is_alone() ? index_ : std::clamp(reached(&Answer::index), committed_, index_);
  confirmed_at_ = is_alone() ? sent_at_ : std::min(reached(&Answer::sent_at), sent_at_);
  lease_from_ = std::max(lease_from_, confirmed_at_);
  lease_.set(is_alone() ? Time::max() : after(lease_from_, lease_time_));
}

}  // namespace troupe
