#include "actors/participant.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/hash.hpp"

namespace troupe {
namespace {

template <class... Types>
bool is_one_of(const std::any& message) {
  return ((message.type() == typeid(Types)) || ...);
}

}  // namespace

Participant::Participant(const ActorArgs& args, std::vector<ActorId> others, LeadersActors leaders)
    : Actor(args, "node"), others_(std::move(others)), leaders_(std::move(leaders)) {
  handle<LinkUp, LinkDown, Roster, StateCopy, HeldRecord, Ping, VoteRequest, Vote, Elected, SteppedDown>(this);
  if (context().leads()) leaders_.spawn(nullptr, lease_ = std::make_shared<Lease>());
}

void Participant::start() {
  if (context().leads()) return join(context().node(), node().placement.address);
  context().find_leader({}, node().placement.join_timeout);
}

// What other agents tell the coordinator passes through here, so that a returning node's Hello cannot overtake the
// news that its earlier link is down.
void Participant::receive(Envelope& envelope) {
  std::any& message = envelope.message;
  if (sender() == context().node() || is_one_of<StateCopy, VoteRequest, Vote, Elected>(message))
    return Actor::receive(envelope);
  if (is_one_of<Roster, Ping, SteppedDown, Announce, Finish>(message)) {
    if (sender() == context().leader()) Actor::receive(envelope);
    return;
  }
  if (auto* greeting = std::any_cast<Hello>(&message)) {
    if (!context().leads()) return hang_up(sender());
    if (linked_.contains(sender())) greeting->leaders_address = linked_.at(sender());
  }
  if (context().leads()) context().send({Role::coordinator}, std::move(envelope));
}

// Links

void Participant::on(LinkUp& link) {
  linked_[link.peer] = link.own_address;
  dialling_.erase(link.peer);
  if (link.is_leader && context().leads()) tell(link.peer, Role::node_agent, elected());
  if (link.is_leader && !has_joined_ && !has_withdrawn_) join(link.peer, link.own_address);
  confirm_roster();
}

void Participant::on(LinkDown& link) {
  if (link.peer == unknown_leader) return on_search_failed(link);
  const bool was_dialled = dialling_.erase(link.peer) > 0;
  const bool is_unreachable = link.failure != LinkFailure::lost;
  // The call was given up, or the peer has called meanwhile.
  if (is_unreachable && !was_dialled && !context().leads()) return;
  if (is_unreachable && linked_.contains(link.peer)) return;
  copies_.erase(link.peer);
  linked_.erase(link.peer);
  if (link.peer == context().leader()) return lose_leader(link.cause);
  if (has_joined_) pass_on(LostPeer{link.peer, link.cause, is_unreachable});
}

void Participant::dial(NodeId peer, const std::string& address) {
  if (!linked_.contains(peer) && dialling_.insert(peer).second)
    context().dial(peer, address, node().placement.failure_timeout);
}

void Participant::hang_up(NodeId peer) {
  context().hang_up(peer);
  linked_.erase(peer);
  dialling_.erase(peer);
}

// Following a leader

const Peer* Participant::own_peer() const {
  const auto found = std::ranges::find(roster_.peers, context().node(), &Peer::id);
  return found == roster_.peers.end() ? nullptr : &*found;
}

void Participant::join(NodeId leader, const std::string& own_address) {
  if (changes_++ > 0) context().hang_up(unknown_leader);
  while (!dialling_.empty()) hang_up(*dialling_.begin());
  election_.withdraw();
  context().set_leader(leader);
  has_joined_ = true;
  Hello greeting = hello();
  greeting.address = own_address;
  greeting.position = election_.position();
  greeting.patience_seconds = node().placement.failure_timeout.count();
  if (const Peer* own = own_peer()) greeting.rank = own->rank;
  pass_on(std::move(greeting));
  for (std::any& message : std::exchange(held_messages_, {})) pass_on(std::move(message));
}

void Participant::pass_on(std::any message) {
  if (has_joined_)
    return tell(context().leader(), context().leads() ? Role::coordinator : Role::node_agent, std::move(message));
  // A later request replaces an earlier one for the same thing, which bounds the list.
  const auto* set = std::any_cast<SetRequest>(&message);
  std::erase_if(held_messages_, [&](const std::any& held) {
    return held.type() == message.type() &&
           (set == nullptr || std::any_cast<const SetRequest&>(held).name == set->name);
  });
  held_messages_.push_back(std::move(message));
}

void Participant::on(Roster& roster) {
  if (roster.leader != context().leader()) return;
  for (const Peer& peer : roster_.peers) {
    // On the coordinator, such a link is that of a node which is already coming back.
    if (!context().leads() && std::ranges::count(roster.peers, peer.id, &Peer::id) == 0) hang_up(peer.id);
  }
  roster_ = std::move(roster);
  is_confirmed_ = false;
  election_.follow(roster_);
  if (!std::exchange(has_roster_from_leader_, true)) {
    context().set_term(roster_.term);
    context().set_leader(roster_.leader, roster_.peers.at(0).address);
    // The model may have gone on since the record that the successor starts from.
    if (election_.held().restore && election_.position().term != roster_.term)
      tell({Role::model}, Continuation{election_.held().restore});
  }
  for (const ActorId other : others_) tell(other, roster_);
  // Older nodes dial newer ones, so a wrong address costs the node that gave it, and no other.
  bool is_newer = false;
  for (const Peer& peer : roster_.peers) {
    if (is_newer) dial(peer.id, peer.address);
    is_newer |= peer.id == context().node() && !context().leads();
  }
  confirm_roster();
}

void Participant::on(StateCopy& copy) {
  copies_[sender()] = std::move(copy);
  confirm_roster();
}

void Participant::confirm_roster() {
  if (is_confirmed_ || !has_roster_from_leader_) return;
  // A copy may come before its roster, or from a node that still follows an earlier coordinator.
  const auto has_copy_from = [&](NodeId donor) {
    return copies_.contains(donor) && copies_.at(donor).generation == roster_.generation;
  };
  const bool complete = std::ranges::all_of(roster_.peers, [&](const Peer& peer) {
    return peer.id == context().node() ? !peer.donor || has_copy_from(*peer.donor) : linked_.contains(peer.id);
  });
  if (!complete) return;
  is_confirmed_ = true;
  for (const Peer& peer : roster_.peers) {
    if (peer.id == context().node() && peer.donor)
      tell({Role::model}, std::move(copies_.extract(*peer.donor).mapped()));
    if (peer.donor == context().node()) tell({Role::model}, SendState{peer.id, roster_.generation});
  }
  pass_on(Ready{roster_.generation});
}

// After a broken link the model may have missed a commit, so a record counts only in a generation that was confirmed.
void Participant::on(HeldRecord& held) {
  if (has_withdrawn_ || !is_confirmed_ || held.record.generation != roster_.generation) return;
  const std::int64_t sent_at = held.record.sent_at;
  election_.keep(std::move(held));
  acknowledge(sent_at);
}

void Participant::on(Ping& ping) { acknowledge(ping.sent_at); }

void Participant::acknowledge(std::int64_t sent_at) {
  if (has_joined_) pass_on(Acknowledgement{election_.term(), election_.position(), sent_at});
}

void Participant::withdraw() {
  has_withdrawn_ = true;
  ++changes_;
  election_.withdraw();
  election_.forget();
}

// Without a leader

void Participant::part_from_leader() {
  ++changes_;
  context().set_leader(unknown_leader);
  has_joined_ = has_roster_from_leader_ = is_confirmed_ = false;
  while (!dialling_.empty()) hang_up(*dialling_.begin());
  on_leader_lost();
}

/// This node may have been dropped, or the coordinator may be gone or restarting. The other links stay, for the
/// election and for reads of shards.
void Participant::lose_leader(const std::string& cause) {
  if (has_withdrawn_) return;
  const bool has_led = context().leads();
  part_from_leader();
  if (has_withdrawn_) return;
  const Seconds patience = node().placement.rejoin_timeout;
  node().log.warn("{}: {}; trying again for {:g} s", has_led ? "no longer leading" : "lost the coordinator", cause,
                  patience.count());
  gives_up_at_ = after(context().now(), patience);
  last_failure_ = cause;
  tries_ = 0;
  search();
  // Nodes stand in the roster's order, so that they seldom split the votes.
  const auto place = std::ranges::find(roster_.peers, context().node(), &Peer::id) - roster_.peers.begin();
  if (expects_successor()) try_again_after(std::min(Seconds(0.02) * place, Seconds(0.5)));
}

std::map<NodeId, std::string> Participant::known_addresses() const {
  const std::optional<Cluster>& cluster = election_.held().record.cluster;
  std::map<NodeId, std::string> addresses;
  if (cluster) addresses = cluster->addresses;
  for (const Peer& peer : roster_.peers) addresses[peer.id] = peer.address;
  addresses.erase(context().node());
  return addresses;
}

void Participant::search() {
  std::vector<std::string> addresses;
  // Otherwise the leader can only be at the address that this node was given.
  if (expects_successor() || context().term() > 0) {
    for (const auto& [peer, address] : known_addresses()) addresses.push_back(address);
  }
  if (!addresses.empty()) std::ranges::rotate(addresses, addresses.begin() + (tries_ % std::ssize(addresses)));
  is_searching_ = true;
  context().find_leader(addresses, gives_up_at_ - context().now());
}

void Participant::on_search_failed(const LinkDown& link) {
  if (has_joined_ || has_withdrawn_) return;
  is_searching_ = false;
  last_failure_ = "this node " + link.cause;
  // A lost node's port may be anyone's by now.
  if (expects_successor() && link.failure != LinkFailure::over) return;
  drop_out({.reason = StopReason::failed,
            .detail = (changes_ > 0 ? "lost the coordinator: " : "cannot join the run: ") + last_failure_,
            .bad_input = link.failure == LinkFailure::refused});
}

void Participant::try_again_after(Seconds wait) {
  set_timer(wait, [this, changes = changes_] {
    if (changes == changes_) try_again();
  });
}

void Participant::try_again() {
  if (context().now() >= gives_up_at_) {
    const auto is_reached = [&](NodeId id) { return id == context().node() || linked_.contains(id); };
    const std::string why = election_.may_stand() ? election_.shortage(is_reached) : last_failure_;
    return drop_out(
        {.reason = StopReason::failed,
         .detail = fmt::format(
             "lost the coordinator: {}; resume the run from a checkpoint, unless other nodes have gone on with it",
             why)});
  }
  ++tries_;
  if (!is_searching_) search();
  if (election_.may_stand()) {
    for (const auto& [peer, address] : known_addresses()) dial(peer, address);
    election_.stand();
  }
  // The wait grows until it is longer than an election takes, on any network.
  try_again_after(std::min(Seconds(0.05) * tries_, Seconds(1)) * random_.uniform(1, 2));
}

// A node that has a leader gives no vote, so one that is merely cut off cannot depose it.
void Participant::on(VoteRequest& request) {
  if (context().leads()) tell(sender(), Role::node_agent, elected());
  if (!has_joined_ && !has_withdrawn_) tell(sender(), Role::node_agent, election_.answer(sender(), request));
}

void Participant::on(Vote& vote) {
  if (!has_joined_ && !has_withdrawn_ && election_.count(sender(), vote)) take_over();
}

void Participant::on(Elected& news) {
  const NodeId successor = sender();
  if (has_withdrawn_ || successor == context().leader() || !linked_.contains(successor)) return;
  if (news.founder != election_.founder()) {
    if (context().leads() && news.job == elected().job) tell({Role::coordinator}, GiveWay{successor});
    return;
  }
  if (news.term < context().term() || (has_joined_ && news.term == context().term())) return;
  if (context().leads()) return step_down({.cause = "another node has taken over", .successor = successor});
  if (has_joined_) {
    hang_up(context().leader());
    part_from_leader();
  }
  if (!has_withdrawn_) join(successor, linked_.at(successor));
}

// Leading

Elected Participant::elected() const {
  Hash job;
  for (const Settings& settings : {checked().shared_settings, checked().leaders_settings()}) {
    for (const auto& [key, value] : settings) job.add(key).add(value);
  }
  return {election_.founder(), context().term(), job.value()};
}

void Participant::take_over() {
  context().set_term(election_.term());
  leaders_.spawn(&election_.held(), lease_ = std::make_shared<Lease>());
  join(context().node(), own_peer()->address);
  const Elected news = elected();
  for (const auto& [peer, address] : linked_) tell(peer, Role::node_agent, news);
  call_first_address_later();
}

// The first coordinator may be started again, by a person or a scheduler. It knows of no node, and waits to be called.
void Participant::call_first_address_later() {
  set_timer(Seconds(2), [this, changes = changes_] {
    if (changes != changes_) return;
    context().find_leader({}, Seconds(0));
    call_first_address_later();
  });
}

void Participant::on(SteppedDown& news) {
  if (sender() != context().node()) return lose_leader("it has stepped down, because " + news.cause);
  if (context().leads()) step_down(news);
}

void Participant::step_down(const SteppedDown& news) {
  std::exchange(lease_, nullptr)->revoke();
  for (const ActorId id : leaders_.ids) context().dismiss(id);
  // Its voters stay linked, so that it can be chosen again. Watchers and newcomers must look for the leader anew.
  for (const auto& [peer, address] : std::map(linked_)) {
    const bool is_in_roster = std::ranges::count(roster_.peers, peer, &Peer::id) > 0;
    if (peer != news.successor) is_in_roster ? tell(peer, Role::node_agent, news) : hang_up(peer);
  }
  // An aborted node's workers take no more work.
  if (context().stop_token().stop_requested()) {
    part_from_leader();
    return drop_out(news.abort.value_or(Stop{StopReason::failed, "this node lost the lead as its run was aborted"}));
  }
  lose_leader(news.cause);
  if (!has_withdrawn_ && linked_.contains(news.successor)) join(news.successor, linked_.at(news.successor));
}

}  // namespace troupe
