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

void Membership::consider(NodeId newcomer, const Hello& hello) {
  if (nodes_.find(newcomer) != nullptr) return;
  if (const auto reason = objection_to(newcomer, hello)) {
    node_.log.warn("refused the node at {}: {}", hello.address, *reason);
    return send_away(
        newcomer,
        {.reason = StopReason::failed, .detail = "the coordinator refused this node: " + *reason, .bad_input = true});
  }
  nodes_.add(newcomer, hello);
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
    const Roster roster = nodes_.regroup();
    for (const Peer& peer : roster.peers) context_.tell(peer.id, {Role::node_agent}, roster);
  }
  has_assembled_ |= nodes_.is_settled();
  return nodes_.is_settled();
}

std::optional<std::string> Membership::shortage() const {
  const Placement& placement = node_.placement;
  const std::span<const NodeList::Entry> entries = nodes_.everyone();
  const std::uint32_t needed = has_assembled_ ? placement.min_nodes : std::max(placement.nodes, placement.min_nodes);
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
