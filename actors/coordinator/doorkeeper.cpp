#include "actors/coordinator/doorkeeper.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "comm/greeting.hpp"
#include "core/text.hpp"

namespace troupe {

std::optional<std::string> Doorkeeper::objection_to(NodeId newcomer, const Hello& hello) const {
  if (newcomer == coordinator_node) return std::nullopt;
  return difference(hello.settings, "this node's job", node_.checked.shared_settings, "the coordinator's");
}

void Doorkeeper::consider(NodeId newcomer, const Hello& hello) {
  if (membership_.find(newcomer) != nullptr) return;
  if (const auto reason = objection_to(newcomer, hello)) {
    node_.log.warn("refused the node at {}: {}", hello.address, *reason);
    return send_away(
        newcomer,
        {.reason = StopReason::failed, .detail = "the coordinator refused this node: " + *reason, .bad_input = true});
  }
  membership_.add(newcomer, hello);
  const Membership::Entry& entry = *membership_.find(newcomer);
  ledger_.record_arrival(entry.data[0]);
  roll_.arrive(entry.peer, ledger_.progress().step, stage_.now());
  if (newcomer != coordinator_node) node_.log.info("{} joined", name_of(entry.peer));
}

bool Doorkeeper::handle_loss(NodeId reporter, const LostPeer& lost) {
  // The run would wait for that rank until the join timeout.
  if (lost.peer == ended_rank && !has_assembled_) {
    stage_.tell(coordinator_node, {Role::member},
                StopRequest{{.reason = StopReason::failed, .detail = lost.cause + " before the run began"}});
  }
  const Membership::Entry* entry = membership_.find(lost.peer);
  if (entry == nullptr || lost.peer == coordinator_node) return false;
  const bool had_work = entry->has_state;
  const std::uint64_t step = ledger_.progress().step;
  if (reporter == coordinator_node) {
    node_.log.warn("lost {} after step {}: {}", name_of(entry->peer), step, lost.cause);
    remove(lost.peer, lost.cause);
  } else if (lost.unreachable) {
    const std::string cause = fmt::format("node {} {}", membership_.find(reporter)->peer.rank, lost.cause);
    node_.log.warn("dropped {} after step {}: {}", name_of(entry->peer), step, cause);
    send_away(lost.peer, {.reason = StopReason::failed,
                          .detail = fmt::format("the coordinator dropped this node, which advertises {}: {}",
                                                entry->peer.address, cause)});
    remove(lost.peer, cause);
  } else {
    // Either end may be at fault, or neither. They try again, and a node that has gone shows itself meanwhile.
    membership_.unsettle();
  }
  return had_work;
}

void Doorkeeper::send_away(NodeId node, Stop why) {
  stage_.tell(node, {Role::member}, Finish{{.stop = std::move(why), .steps = ledger_.progress().step}});
  stage_.hang_up(node);
}

void Doorkeeper::remove(NodeId node, std::string cause_of_loss) {
  roll_.depart(node, ledger_.progress().step, std::move(cause_of_loss), stage_.now());
  const Membership::Entry& entry = *membership_.find(node);
  if (entry.has_state) ledger_.record_departure(entry.data[0]);
  membership_.remove(node);
}

bool Doorkeeper::assemble(bool for_the_end) {
  const std::vector<Membership::Entry>& entries = membership_.entries();
  for (std::size_t i = entries.size(); i-- > 0;) {
    if (!entries[i].leaving || !entries[i].may_leave) continue;
    node_.log.info("{} left after step {}", name_of(entries[i].peer), ledger_.progress().step);
    send_away(entries[i].peer.id, {.reason = StopReason::cancelled, .detail = "this node left the run"});
    remove(entries[i].peer.id, "");
  }
  if (!for_the_end && shortage()) return false;
  if (membership_.needs_regrouping()) {
    const Roster roster = membership_.regroup();
    for (const Peer& peer : roster.peers) stage_.tell(peer.id, {Role::member}, roster);
  }
  has_assembled_ |= membership_.is_settled();
  return membership_.is_settled();
}

std::optional<std::string> Doorkeeper::shortage() const {
  const Placement& placement = node_.placement;
  const std::vector<Membership::Entry>& entries = membership_.entries();
  const std::uint32_t needed = has_assembled_ ? placement.min_nodes : std::max(placement.nodes, placement.min_nodes);
  if (entries.size() >= needed) {
    if (node_.checked.server && std::ranges::none_of(entries, &Membership::Entry::serves)) return "a server";
    return membership_.trainers() > 0 ? std::nullopt : std::optional("a node with a trainer");
  }
  std::string count = fmt::format("{} of {}", counted(needed - entries.size(), "more node"), needed);
  // Only a launcher gives ranks that mean something to the user.
  if (!placement.rank) return count;
  std::vector<std::uint32_t> missing;
  for (std::uint32_t rank = 1; rank < placement.nodes; ++rank) {
    if (std::ranges::none_of(entries, [&](const Membership::Entry& entry) { return entry.peer.rank == rank; }))
      missing.push_back(rank);
  }
  return fmt::format("{} (missing ranks: {})", count, fmt::join(missing, ", "));
}

}  // namespace troupe
