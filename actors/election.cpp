#include "actors/election.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "storage/progress.hpp"

namespace troupe {

void Election::follow(const Roster& roster) {
  if (std::exchange(founder_, roster.founder) != roster.founder) {
    held_ = {};
    term_ = 0;
  }
  if (roster.term < term_) return;
  term_ = roster.term;
  voted_for_ = roster.leader;
}

void Election::keep(HeldRecord next) {
  Record& record = next.record;
  if (record.position.term < term_) return;
  if (!record.cluster) record.cluster = std::move(held_.record.cluster);
  std::vector<Evaluation> all = std::move(held_.record.evaluations);
  while (!all.empty() && all.back().step > record.evaluations_after) all.pop_back();
  std::ranges::move(record.evaluations, std::back_inserter(all));
  if (all.size() > most_evaluations) all.erase(all.begin(), all.end() - most_evaluations);
  record.evaluations = std::move(all);
  held_ = std::move(next);
  // No more records will come, so this state would only take up memory.
  if (voters().size() == 1 && voters()[0].size() == 1) held_ = {std::move(held_.record)};
}

bool Election::may_stand() const {
  const auto has_this_node = [&](const std::set<NodeId>& set) { return set.contains(context_.node()); };
  return held_.restore && std::ranges::any_of(voters(), has_this_node);
}

void Election::stand() { ask(true); }

void Election::ask(bool is_trial) {
  if (!is_trial) {
    ++term_;
    voted_for_ = context_.node();
  }
  request_ = {founder_, is_trial ? term_ + 1 : term_, position(), is_trial};
  votes_ = {context_.node()};
  std::set<NodeId> others;
  for (const std::set<NodeId>& set : voters()) others.insert(set.begin(), set.end());
  others.erase(context_.node());
  for (const NodeId voter : others) context_.tell(voter, {Role::node_agent}, *request_);
}

Vote Election::answer(NodeId candidate, const VoteRequest& request) {
  if (request.founder != founder_) return {};
  if (!request.is_trial && request.term > term_) {
    term_ = request.term;
    voted_for_ = unknown_leader;
    withdraw();
  }
  const bool is_free = request.term > term_ || (request.term == term_ && !request.is_trial &&
                                                (voted_for_ == unknown_leader || voted_for_ == candidate));
  if (!is_free || request.position < position()) return {term_, request.is_trial, false};
  if (!request.is_trial) voted_for_ = candidate;
  return {request.term, request.is_trial, true};
}

bool Election::count(NodeId voter, const Vote& vote) {
  if (!vote.is_granted && vote.term > term_) {
    term_ = vote.term;
    voted_for_ = unknown_leader;
    withdraw();
  }
  if (!request_ || !vote.is_granted || vote.term != request_->term || vote.is_trial != request_->is_trial) return false;
  votes_.insert(voter);
  const auto has_majority = [&](const std::set<NodeId>& set) {
    return 2 * std::ranges::count_if(votes_, [&](NodeId each) { return set.contains(each); }) > std::ssize(set);
  };
  if (!std::ranges::all_of(voters(), has_majority)) return false;
  vote.is_trial ? ask(false) : withdraw();
  return !vote.is_trial;
}

std::string Election::shortage(const std::function<bool(NodeId)>& is_reached) const {
  for (const std::set<NodeId>& set : voters()) {
    const auto reached = std::ranges::count_if(set, is_reached);
    if (2 * reached > std::ssize(set)) continue;
    if (set.size() == 1) break;
    return fmt::format("this node is with only {} of the run's {} nodes, and a successor needs a majority", reached,
                       set.size());
  }
  return "no successor was chosen";
}

}  // namespace troupe
