#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "actors/factories.hpp"

namespace troupe {
namespace {

class NodeAgent final : public Actor {
 public:
  NodeAgent(const ActorArgs& args, std::vector<ActorId> others) : Actor(args, "node"), others_(std::move(others)) {
    handle<LinkUp, LinkDown, Roster, StateCopy, StreamChanged, PauseRequest, SetRequest, StopRequest, LeaveRequest,
           Announce, Finish, Retired, ListenerReply>(this);
  }

  void start() override {
    if (context().leads()) return say_hello(node().placement.address);
    context().dial(unknown_leader, node().placement.join, node().placement.join_timeout);
  }

  // Links and membership

  void on(LinkUp& link) {
    linked_.insert(link.peer);
    dialling_.erase(link.peer);
    if (link.is_leader) context().set_leader(link.peer);
    if (link.is_leader && !result_) say_hello(link.own_address);
    confirm_roster();
  }

  void on(LinkDown& link) {
    copies_.erase(link.peer);
    linked_.erase(link.peer);
    dialling_.erase(link.peer);
    if (link.peer == context().leader() || link.peer == unknown_leader) return lose_leader(link);
    if (joined_) pass_on(LostPeer{link.peer, link.cause, link.failure != LinkFailure::lost});
  }

  void on(Roster& roster) {
    if (!joined_) return;
    for (const Peer& peer : roster_.peers) {
      // On the coordinator, such a link is that of a node which is already coming back.
      if (!context().leads() && std::ranges::count(roster.peers, peer.id, &Peer::id) == 0) hang_up(peer.id);
    }
    roster_ = std::move(roster);
    context().set_leader(roster_.leader);
    confirmed_ = false;
    for (const ActorId other : others_) tell(other, roster_);
    // Older nodes dial newer ones, so a wrong address costs the node that gave it, and no other.
    bool is_newer = false;
    for (const Peer& peer : roster_.peers) {
      if (is_newer && !linked_.contains(peer.id) && dialling_.insert(peer.id).second) {
        context().dial(peer.id, peer.address, node().placement.failure_timeout);
      }
      is_newer |= peer.id == context().node() && !context().leads();
    }
    confirm_roster();
  }

  void on(StateCopy& copy) {
    copies_[sender()] = std::move(copy);
    confirm_roster();
  }

  // The host

  void on(StreamChanged& /*changed*/) {
    if (joined_ && node().placement.trainers > 0) pass_on(StreamGrew{stream_share()});
  }

  void on(PauseRequest& request) { pass_on(request); }
  void on(SetRequest& request) { pass_on(request); }

  void on(StopRequest& request) {
    if (request.why.reason == StopReason::failed && !failure_) failure_ = request.why;
    if (joined_) return pass_on(request);
    drop_out(request.why);
  }

  void on(LeaveRequest& request) {
    if (context().leads()) return pass_on(StopRequest{{.reason = StopReason::cancelled, .detail = request.reason}});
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
    result_->model = node().snapshots->model();
    note_failure();
    awaited_ = listening_ ? announce_here(*result_) : 0;
    if (awaited_ == 0) close();
  }

  void on(ListenerReply& /*reply*/) {
    if (--awaited_ == 0) close();
  }

 private:
  // What other agents tell the coordinator passes through here, so that a returning node's Hello cannot overtake
  // the news that its earlier link is down.
  void receive(Envelope& envelope) override {
    if (context().leads() && sender() != context().node())
      return context().send({Role::coordinator}, std::move(envelope));
    Actor::receive(envelope);
  }

  [[nodiscard]] DataShare stream_share() const {
    const SampleQueue::Supply supply = checked().stream->take_supply();
    return {.key = context().node(), .samples = {supply.released, supply.pushed}, .complete = supply.closed};
  }

  void say_hello(const std::string& address) {
    const Placement& placement = node().placement;
    Hello hello{placement.rank,
                placement.trainers,
                address,
                checked().shared_settings,
                checked().data_shares,
                (placement.serves && checked().traits.uses_shards) || checked().traits.spreads_state};
    if (checked().stream) hello.data[0] = stream_share();
    for (std::size_t split = 0; split < hello.data.size() && placement.trainers == 0; ++split) {
      if (checked().local.at(split)) hello.data.at(split) = {};
    }
    joined_ = was_joined_ = true;
    pass_on(std::move(hello));
    for (std::any& message : std::exchange(held_, {})) pass_on(std::move(message));
  }

  void hang_up(NodeId peer) {
    context().hang_up(peer);
    linked_.erase(peer);
    dialling_.erase(peer);
  }

  /// This node may have been dropped, or the coordinator may be restarting. Either way it comes back as a newcomer.
  void lose_leader(const LinkDown& link) {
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
    while (!checked().traits.uses_shards && !linked_.empty()) hang_up(*linked_.begin());
    while (!dialling_.empty()) hang_up(*dialling_.begin());
    joined_ = false;
    confirmed_ = true;
    context().dial(unknown_leader, node().placement.join, node().placement.rejoin_timeout);
  }

  void drop_out(const Stop& why) { end({.stop = why, .steps = node().snapshots->latest().step()}); }

  void pass_on(std::any message) {
    if (joined_)
      return tell(context().leader(), context().leads() ? Role::coordinator : Role::node_agent, std::move(message));
    // A later request replaces an earlier one for the same thing, which bounds the list.
    const auto* set = std::any_cast<SetRequest>(&message);
    std::erase_if(held_, [&](const std::any& held) {
      return held.type() == message.type() &&
             (set == nullptr || std::any_cast<const SetRequest&>(held).name == set->name);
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
      return peer.id == context().node() ? !peer.donor || has_copy_from(*peer.donor) : linked_.contains(peer.id);
    });
    if (!complete) return;
    confirmed_ = true;
    for (const Peer& peer : roster_.peers) {
      if (peer.id == context().node() && peer.donor)
        tell({Role::model}, std::move(copies_.extract(*peer.donor).mapped()));
      if (peer.donor == context().node()) tell({Role::model}, SendState{peer.id, roster_.generation});
    }
    pass_on(Ready{roster_.generation});
  }

  /// Returns how many listeners there are.
  std::size_t announce_here(const Event& event) {
    std::vector<std::uint32_t> listeners;
    for (std::uint32_t i = 0; i < checked().listeners.size(); ++i) {
      if (checked().listeners[i].mode == ListenerMode::watch_on_every_node) listeners.push_back(i);
    }
    // Events go through the mailbox of the model's actor, behind the message that brings it the weights that were
    // scored.
    const auto pass_to_listeners = [this, listeners, own = event]() mutable {
      auto* validation = std::get_if<ValidationEvent>(&own);
      if (validation != nullptr) validation->weights = node().snapshots->latest();
      for (const std::uint32_t i : listeners) tell({Role::listener, i}, Announce{own});
    };
    if (!listeners.empty()) tell({Role::model}, Continuation{pass_to_listeners});
    return listeners.size();
  }

  void end(Result result) {
    if (result_) return;
    result_ = std::move(result);
    if (!result_->ok()) context().request_stop();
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
    context().close(std::move(*result_));
  }

  std::vector<ActorId> others_;
  bool joined_ = false;
  bool was_joined_ = false;
  bool leaving_ = false;
  std::vector<std::any> held_;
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

std::shared_ptr<Actor> make_node_agent(const ActorArgs& args, const std::vector<ActorId>& others) {
  return std::make_shared<NodeAgent>(args, others);
}

}  // namespace troupe
