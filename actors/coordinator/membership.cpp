#include "actors/coordinator/membership.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "comm/greeting.hpp"
#include "core/text.hpp"

namespace troupe {
namespace {

bool can_leave(const NodeList::Entry& entry) { return entry.leaving && entry.may_leave; }

}  // namespace

std::optional<std::string> Membership::objection_to(NodeId newcomer, const Hello& hello) const {
  if (newcomer == context_.node()) return std::nullopt;
  return difference(hello.settings, "this node's job", node_.checked.shared_settings, "the coordinator's");
}

bool Membership::may_lead(const Hello& hello) const {
  if (!node_.placement.takeover || !hello.leaders_settings) return false;
  const auto differs =
      difference(*hello.leaders_settings, "its job", node_.checked.leaders_settings(), "the coordinator's");
  if (differs && std::max<std::size_t>(node_.placement.nodes, nodes_.everyone().size() + 1) > 2)
    node_.log.info("the node at {} could not take over: {}", hello.address, *differs);
  return !differs;
}

Cluster Membership::cluster(const Voters& voters) {
  Cluster cluster{
      .founder = founder_, .voters = voters, .history = history_.reports(context_.now()), .min_nodes = min_nodes_};
  for (const NodeList::Entry& entry : nodes_.entries()) {
    cluster.peers.push_back(entry.peer);
    cluster.data.push_back(entry.data[0]);
    addresses_[entry.peer.id] = entry.peer.address;
  }
  std::erase_if(addresses_, [&](const auto& known) {
    return std::ranges::none_of(voters, [&](const std::set<NodeId>& set) { return set.contains(known.first); });
  });
  cluster.addresses = addresses_;
  return cluster;
}

void Membership::inherit(const Record& record, std::uint64_t first_generation) {
  earlier_ = record.cluster.value();
  earlier_position_ = record.position;
  founder_ = earlier_.founder;
  addresses_ = earlier_.addresses;
  min_nodes_ = earlier_.min_nodes;
  has_assembled_ = true;
  nodes_.count_from(first_generation);
  history_.inherit(earlier_.history, earlier_.peers, context_.now());
}

bool Membership::awaits_earlier_nodes() {
  return std::ranges::any_of(std::span(earlier_.peers).subspan(1),
                             [&](const Peer& peer) { return nodes_.find(peer.id) == nullptr; });
}

void Membership::give_up_earlier_nodes() {
  const std::uint64_t step = tracker_.progress().step;
  for (std::size_t i = 0; i < earlier_.peers.size(); ++i) {
    const Peer& peer = earlier_.peers[i];
    if (nodes_.find(peer.id) != nullptr) continue;
    const char* cause = i == 0 ? "it was the coordinator" : "it was missing when the coordinator changed";
    node_.log.warn("lost {} after step {}: {}", name_of(peer), step, cause);
    history_.depart(peer.id, step, cause, context_.now());
    tracker_.record_departure(earlier_.data.at(i));
  }
  earlier_ = {};
}

void Membership::consider(NodeId newcomer, const Hello& hello) {
  if (nodes_.find(newcomer) != nullptr) return;
  if (const auto reason = objection_to(newcomer, hello)) {
    node_.log.warn("refused the node at {}: {}", hello.address, *reason);
    return send_away(
        newcomer,
        {.reason = StopReason::failed, .detail = "the coordinator refused this node: " + *reason, .bad_input = true});
  }
  nodes_.add(newcomer, hello, may_lead(hello), hello.position == earlier_position_);
  // The address that it listens at may be a name, or stand for all of its interfaces.
  NodeList::Entry* own = nodes_.find(context_.node());
  if (own != nullptr && !hello.leaders_address.empty()) own->peer.address = hello.leaders_address;
  const NodeList::Entry& entry = *nodes_.find(newcomer);
  tracker_.record_arrival(entry.data[0]);
  history_.arrive(entry.peer, tracker_.progress().step, context_.now());
  if (newcomer != context_.node()) node_.log.info("{} joined", name_of(entry.peer));
}

bool Membership::handle_loss(NodeId reporter, const LostPeer& lost) {
  // The run would wait for that rank until the join timeout.
  if (lost.peer == ended_rank && !has_assembled_) {
    context_.tell(context_.node(), {Role::node_agent},
                  StopRequest{{.reason = StopReason::failed, .detail = lost.cause + " before the run began"}});
  }
  const NodeList::Entry* entry = nodes_.find(lost.peer);
  if (entry == nullptr || lost.peer == context_.node()) return false;
  const bool had_work = entry->has_state;
  const std::uint64_t step = tracker_.progress().step;
  if (reporter == context_.node()) {
    node_.log.warn("lost {} after step {}: {}", name_of(entry->peer), step, lost.cause);
    remove(lost.peer, lost.cause);
  } else if (lost.unreachable) {
    const std::string cause = fmt::format("node {} {}", nodes_.find(reporter)->peer.rank, lost.cause);
    node_.log.warn("dropped {} after step {}: {}", name_of(entry->peer), step, cause);
    send_away(lost.peer, {.reason = StopReason::failed,
                          .detail = fmt::format("the coordinator dropped this node, which advertises {}: {}",
                                                entry->peer.address, cause)});
    remove(lost.peer, cause);
  } else {
    // Either end may be at fault, or neither. They try again, and a node that has gone shows itself meanwhile.
    nodes_.unsettle();
  }
  return had_work;
}

void Membership::send_away(NodeId node, Stop why) {
  context_.tell(node, {Role::node_agent}, Finish{{.stop = std::move(why), .steps = tracker_.progress().step}});
  context_.hang_up(node);
}

void Membership::remove(NodeId node, std::string cause_of_loss) {
  history_.depart(node, tracker_.progress().step, std::move(cause_of_loss), context_.now());
  const NodeList::Entry& entry = *nodes_.find(node);
  if (entry.has_state) tracker_.record_departure(entry.data[0]);
  nodes_.remove(node);
}

bool Membership::has_changed() const {
  return nodes_.needs_regrouping() || std::ranges::any_of(nodes_.everyone(), can_leave);
}

bool Membership::assemble(bool for_the_end) {
  for (std::size_t i = nodes_.everyone().size(); i-- > 0;) {
    if (!can_leave(nodes_.everyone()[i])) continue;
    const Peer peer = nodes_.everyone()[i].peer;
    node_.log.info("{} left after step {}", name_of(peer), tracker_.progress().step);
    send_away(peer.id, {.reason = StopReason::cancelled, .detail = "this node left the run"});
    remove(peer.id, "");
  }
  if (!for_the_end && shortage()) return false;
  if (nodes_.needs_regrouping()) {
    roster_ = nodes_.regroup();
    roster_.founder = founder_;
    roster_.term = context_.term();
    earlier_position_.reset();
    for (const Peer& peer : roster_.peers) context_.tell(peer.id, {Role::node_agent}, roster_);
  }
  has_assembled_ |= nodes_.is_settled();
  return nodes_.is_settled();
}

std::optional<std::string> Membership::shortage() const {
  const Placement& placement = node_.placement;
  const std::span<const NodeList::Entry> entries = nodes_.everyone();
  const std::uint32_t needed = has_assembled_ ? min_nodes_ : std::max(placement.nodes, min_nodes_);
  if (entries.size() >= needed) {
    if (node_.checked.traits.uses_shards && std::ranges::none_of(entries, &NodeList::Entry::serves)) return "a server";
    const auto trains = [](const NodeList::Entry& entry) { return entry.peer.trainers > 0; };
    return std::ranges::any_of(entries, trains) ? std::nullopt : std::optional("a node with a trainer");
  }
  std::string count = fmt::format("{} of {}", counted(needed - entries.size(), "more node"), needed);
  // Only a launcher gives ranks that mean something to the user.
  if (!placement.rank) return count;
  std::vector<std::uint32_t> missing;
  for (std::uint32_t rank = 1; rank < placement.nodes; ++rank) {
    if (std::ranges::none_of(entries, [&](const NodeList::Entry& entry) { return entry.peer.rank == rank; }))
      missing.push_back(rank);
  }
  return fmt::format("{} (missing ranks: {})", count, fmt::join(missing, ", "));
}

}  // namespace troupe
