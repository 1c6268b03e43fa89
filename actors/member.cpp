#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "actors/cast.hpp"

namespace troupe {
namespace {

class Member final : public Actor {
 public:
  Member(const Casting& casting, std::vector<ActorId> others) : Actor(casting, "node"), others_(std::move(others)) {}

  void start() override {
    if (coordinates()) return say_hello(node().placement.address);
    stage().dial(coordinator_node, node().placement.join, node().placement.join_timeout);
  }

  // Links and membership

  void on(LinkUp& link) {
    linked_.insert(link.peer);
    dialling_.erase(link.peer);
    if (link.peer == coordinator_node && !result_) say_hello(link.own_address);
    confirm_roster();
  }

  void on(LinkDown& link) {
    copies_.erase(link.peer);
    linked_.erase(link.peer);
    dialling_.erase(link.peer);
    if (link.peer == coordinator_node) return lose_coordinator(link);
    if (joined_) pass_on(LostPeer{link.peer, link.cause, link.failure != LinkFailure::lost});
  }

  void on(Roster& roster) {
    if (!joined_) return;
    for (const Peer& peer : roster_.peers) {
      // On the coordinator, such a link is that of a node which is already coming back.
      if (!coordinates() && std::ranges::count(roster.peers, peer.id, &Peer::id) == 0) hang_up(peer.id);
    }
    roster_ = std::move(roster);
    confirmed_ = false;
    for (const ActorId other : others_) tell(other, roster_);
    // Older nodes dial newer ones, so a wrong address costs the node that gave it, and no other.
    bool is_newer = false;
    for (const Peer& peer : roster_.peers) {
      if (is_newer && !linked_.contains(peer.id) && dialling_.insert(peer.id).second) {
        stage().dial(peer.id, peer.address, node().placement.failure_timeout);
      }
      is_newer |= peer.id == stage().node() && !coordinates();
    }
    confirm_roster();
  }

  void on(StateCopy& copy) {
    copies_[sender()] = std::move(copy);
    confirm_roster();
  }

  // The host

  void on(StreamChanged& /*changed*/) {
    if (joined_ && node().placement.trainers > 0) pass_on(Supply{stream_holding()});
  }

  void on(PauseRequest& request) { pass_on(request); }
  void on(SetRequest& request) { pass_on(request); }

  void on(StopRequest& request) {
    if (request.why.reason == StopReason::failed && !failure_) failure_ = request.why;
    if (joined_) return pass_on(request);
    drop_out(request.why);
  }

  void on(LeaveRequest& request) {
    leaving_ = true;
    if (joined_) return pass_on(request);
    drop_out({.reason = StopReason::cancelled, .detail = "this node left the run"});
  }

  void on(Announce& announce) {
    if (result_) return;
    // A node that comes back is sent the start again.
    if (std::exchange(listening_, true) && std::holds_alternative<StartEvent>(announce.event)) return;
    announce_here(announce.event);
  }

  // The end

  void on(Finish& finish) { end(std::move(finish.result)); }

  void on(Retired& /*retired*/) {
    if (--awaited_ > 0) return;
    result_->model = node().showcase->model();
    note_failure();
    awaited_ = listening_ ? announce_here(*result_) : 0;
    if (awaited_ == 0) close();
  }

  void on(Verdict& /*verdict*/) {
    if (--awaited_ == 0) close();
  }

 private:
  // What other members tell the coordinator passes through here, so that a returning node's Hello cannot overtake
  // the news that its earlier link is down.
  void receive(Envelope& envelope) override {
    if (coordinates() && sender() != coordinator_node) return stage().send({Role::coordinator}, std::move(envelope));
    dispatch(*this, envelope);
  }

  [[nodiscard]] bool coordinates() const { return stage().node() == coordinator_node; }

  [[nodiscard]] Holding stream_holding() const {
    const SampleQueue::Supply supply = checked().stream->take_supply();
    return {.key = stage().node(), .samples = {supply.released, supply.pushed}, .complete = supply.closed};
  }

  void say_hello(const std::string& address) {
    const Placement& placement = node().placement;
    Hello hello{placement.rank,
                placement.trainers,
                address,
                checked().shared_settings,
                checked().holdings,
                (placement.serves && checked().server) || checked().population};
    if (checked().stream) hello.data[0] = stream_holding();
    for (std::size_t split = 0; split < hello.data.size() && placement.trainers == 0; ++split) {
      if (checked().local.at(split)) hello.data.at(split) = {};
    }
    joined_ = was_joined_ = true;
    pass_on(std::move(hello));
    for (WireMessage& message : std::exchange(held_, {})) pass_on(std::move(message));
  }

  void hang_up(NodeId peer) {
    stage().hang_up(peer);
    linked_.erase(peer);
    dialling_.erase(peer);
  }

  /// This node may have been dropped, or the coordinator may be restarting. Either way it comes back as a newcomer.
  void lose_coordinator(const LinkDown& link) {
    if (result_) return;
    if (leaving_) return drop_out({.reason = StopReason::cancelled, .detail = "this node left the run"});
    if (link.failure != LinkFailure::lost) {
      const char* what = was_joined_ ? "lost the coordinator" : "cannot join the run";
      return drop_out({.reason = StopReason::failed,
                       .detail = fmt::format("{}: this node {}", what, link.cause),
                       .bad_input = link.failure == LinkFailure::refused});
    }
    if (failure_) return drop_out(*failure_);
    node().log.warn("lost the coordinator: {}; trying again for {:g} s", link.cause,
                    node().placement.rejoin_timeout.count());
    // Shards serve reads meanwhile, over the links that there are.
    while (!checked().server && !linked_.empty()) hang_up(*linked_.begin());
    while (!dialling_.empty()) hang_up(*dialling_.begin());
    joined_ = false;
    confirmed_ = true;
    stage().dial(coordinator_node, node().placement.join, node().placement.rejoin_timeout);
  }

  void drop_out(const Stop& why) { end({.stop = why, .steps = node().showcase->latest().step()}); }

  void pass_on(WireMessage message) {
    if (joined_) return tell(coordinator_node, coordinates() ? Role::coordinator : Role::member, std::move(message));
    // A later request replaces an earlier one for the same thing, which bounds the list.
    const auto* set = std::get_if<SetRequest>(&message);
    std::erase_if(held_, [&](const WireMessage& held) {
      return held.index() == message.index() && (set == nullptr || std::get<SetRequest>(held).name == set->name);
    });
    held_.push_back(std::move(message));
  }

  /// A copy may come before its roster, or from a node that still follows an earlier coordinator.
  [[nodiscard]] bool has_copy_from(NodeId donor) const {
    const auto copy = copies_.find(donor);
    return copy != copies_.end() && copy->second.generation == roster_.generation;
  }

  void confirm_roster() {
    if (confirmed_ || roster_.peers.empty()) return;
    const bool complete = std::ranges::all_of(roster_.peers, [&](const Peer& peer) {
      return peer.id == stage().node() ? !peer.donor || has_copy_from(*peer.donor) : linked_.contains(peer.id);
    });
    if (!complete) return;
    confirmed_ = true;
    for (const Peer& peer : roster_.peers) {
      if (peer.id == stage().node() && peer.donor)
        tell({Role::replica}, std::move(copies_.extract(*peer.donor).mapped()));
      if (peer.donor == stage().node()) tell({Role::replica}, Donate{peer.id, roster_.generation});
    }
    pass_on(Ready{roster_.generation});
  }

  /// Returns how many listeners there are.
  std::size_t announce_here(const Event& event) {
    std::vector<std::uint32_t> listeners;
    for (std::uint32_t i = 0; i < checked().listeners.size(); ++i) {
      if (checked().listeners[i].mode == ListenerMode::watch_on_every_node) listeners.push_back(i);
    }
    // Events go through the replica's mailbox, behind the message that brings it the weights that were scored.
    const auto pass_to_listeners = [this, listeners, own = event]() mutable {
      auto* validation = std::get_if<ValidationEvent>(&own);
      if (validation != nullptr) validation->weights = node().showcase->latest();
      for (const std::uint32_t i : listeners) tell({Role::listener, i}, Announce{own});
    };
    if (!listeners.empty()) tell({Role::replica}, Continuation{pass_to_listeners});
    return listeners.size();
  }

  void end(Result result) {
    if (result_) return;
    result_ = std::move(result);
    if (!result_->ok()) stage().request_stop();
    awaited_ = others_.size();
    for (const ActorId other : others_) tell(other, Retire{});
  }

  /// A failure that came too late for the coordinator still reaches this node's host.
  void note_failure() {
    if (failure_ && result_->stop.reason != StopReason::failed) result_->stop = *failure_;
  }

  void close() {
    note_failure();
    if (checked().stream) checked().stream->detach();
    stage().close(std::move(*result_));
  }

  std::vector<ActorId> others_;
  bool joined_ = false;
  bool was_joined_ = false;
  bool leaving_ = false;
  std::vector<WireMessage> held_;
  std::set<NodeId> linked_;
  std::set<NodeId> dialling_;
  Roster roster_;
  bool confirmed_ = false;
  /// By sender.
  std::map<NodeId, StateCopy> copies_;

  bool listening_ = false;
  std::optional<Stop> failure_;
  std::optional<Result> result_;
  std::size_t awaited_ = 0;
};

}  // namespace

std::shared_ptr<Actor> make_member(const Casting& casting, std::vector<ActorId> others) {
  return std::make_shared<Member>(casting, std::move(others));
}

}  // namespace troupe
