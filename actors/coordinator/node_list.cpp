#include "actors/coordinator/node_list.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace troupe {

void NodeList::add(NodeId node, const Hello& hello, bool may_lead, bool has_record) {
  std::set<std::uint32_t> taken;
  for (const Entry& entry : entries_) taken.insert(entry.peer.rank);
  std::uint32_t rank = hello.rank.value_or(node == leader_ ? 0 : 1);
  while (taken.contains(rank)) ++rank;
  Entry entry{
      .peer = {.id = node, .rank = rank, .trainers = hello.trainers, .address = hello.address, .may_lead = may_lead},
      .data = hello.data,
      .generation_before = generation_,
      .has_state = node == leader_ || has_record,
      .has_record = has_record,
      .serves = hello.serves,
      .may_leave = !hello.serves};
  // Nodes with the same local files still each go through them.
  for (std::size_t split = 0; split < entry.data.size(); ++split) {
    std::uint64_t& key = entry.data.at(split).key;
    while (std::ranges::any_of(entries_, [&](const Entry& other) { return other.data.at(split).key == key; })) ++key;
  }
  entries_.push_back(std::move(entry));
  if (!has_regrouped_)
    std::ranges::sort(entries_, {},
                      [&](const Entry& each) { return std::pair(each.peer.id != leader_, each.peer.rank); });
  index_entries();
}

void NodeList::index_entries() {
  places_.clear();
  for (std::size_t place = 0; place < entries_.size(); ++place) places_[entries_[place].peer.id] = place;
  changed_ = true;
}

void NodeList::remove(NodeId node) {
  const auto place = std::ranges::find(entries_, node, [](const Entry& entry) { return entry.peer.id; });
  if (std::cmp_less(place - entries_.begin(), in_roster_)) --in_roster_;
  entries_.erase(place);
  index_entries();
}

Roster NodeList::regroup() {
  changed_ = false;
  has_regrouped_ = true;
  in_roster_ = unconfirmed_ = entries_.size();
  Roster roster{.generation = ++generation_, .leader = leader_};
  // Workers take turns to give newcomers the state. The leader does only if no other node has it.
  std::vector<NodeId> donors;
  for (const Entry& entry : entries_) {
    if (entry.has_state && entry.peer.id != leader_) donors.push_back(entry.peer.id);
  }
  if (donors.empty()) donors.push_back(leader_);
  std::uint32_t first_trainer = 0;
  for (Entry& entry : entries_) {
    entry.ready = false;
    entry.peer.first_trainer = std::exchange(first_trainer, first_trainer + entry.peer.trainers);
    entry.peer.donor = entry.has_state ? std::nullopt : std::optional(donors[roster.peers.size() % donors.size()]);
    entry.peer.may_lead &= !entry.leaving;
    roster.peers.push_back(entry.peer);
  }
  voters_ = {leader_};
  for (const Peer& peer : std::span(roster.peers).first(roster.allows_takeover() ? roster.peers.size() : 0)) {
    if (peer.may_lead) voters_.insert(peer.id);
  }
  return roster;
}

void NodeList::confirm(NodeId node, std::uint64_t generation) {
  Entry* entry = find(node);
  // A node that came back may have got, on its new link, a roster that took it for its earlier self. It then confirms,
  // and passes on, a state that has missed a commit. Its return is a change, so that roster no longer counts.
  if (entry == nullptr || generation != generation_ || changed_) return;
  if (!std::exchange(entry->ready, true)) --unconfirmed_;
  entry->has_state = true;
}

bool NodeList::is_settled() const { return has_regrouped_ && !changed_ && unconfirmed_ == 0; }

NodeList::Entry* NodeList::find(NodeId node) {
  const auto place = places_.find(node);
  return place == places_.end() ? nullptr : &entries_[place->second];
}

std::uint32_t NodeList::trainers() const {
  std::uint32_t count = 0;
  for (const Entry& entry : entries()) count += entry.peer.trainers;
  return count;
}

std::string name_of(const Peer& peer) {
  return peer.address.empty() ? fmt::format("node {}", peer.rank)
                              : fmt::format("node {} ({})", peer.rank, peer.address);
}

}  // namespace troupe
