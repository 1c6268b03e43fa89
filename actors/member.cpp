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
    if (link.peer == coordinator_node) say_hello(link.own_address);
    confirm_roster();
  }

  void on(LinkDown& link) {
    linked_.erase(link.peer);
    dialling_.erase(link.peer);
    if (link.peer != coordinator_node) return pass_on(LostPeer{link.peer, link.cause});
    end({.stop = {.reason = StopReason::failed,
                  .detail = joined_ ? "lost the coordinator: " + link.cause : "cannot join the run: " + link.cause,
                  .bad_input = link.refused},
         .steps = node().showcase->latest().step()});
  }

  void on(Roster& roster) {
    roster_ = std::move(roster);
    confirmed_ = false;
    for (const ActorId other : others_) tell(other, roster_);
    for (const Peer& peer : roster_.peers) {
      if (peer.id == stage().node()) break;
      if (linked_.contains(peer.id) || !dialling_.insert(peer.id).second) continue;
      stage().dial(peer.id, peer.address, node().placement.failure_timeout);
    }
    confirm_roster();
  }

  void on(StateCopy& copy) {
    if (copy.generation < roster_.generation) return;
    state_generation_ = copy.generation;
    tell({Role::replica}, std::move(copy));
    confirm_roster();
  }

  // The host

  void on(StreamChanged& /*changed*/) {
    if (joined_) pass_on(Supply{stream_holding()});
  }

  void on(PauseRequest& request) { pass_on(request); }
  void on(SetRequest& request) { pass_on(request); }

  void on(StopRequest& request) {
    if (request.why.reason == StopReason::failed && !failure_) failure_ = request.why;
    if (joined_) return pass_on(request);
    end({.stop = request.why});
  }

  void on(Announce& announce) {
    if (result_) return;
    if (auto* validation = std::get_if<ValidationEvent>(&announce.event))
      validation->weights = node().showcase->latest();
    listening_ = true;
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
  void receive(Envelope& envelope) override { dispatch(*this, envelope); }

  [[nodiscard]] bool coordinates() const { return stage().node() == coordinator_node; }

  [[nodiscard]] Holding stream_holding() const {
    const SampleQueue::Supply supply = checked().stream->take_supply();
    return {.key = stage().node(), .samples = {supply.released, supply.pushed}, .complete = supply.closed};
  }

  void say_hello(const std::string& address) {
    const Placement& placement = node().placement;
    Hello hello{placement.rank, placement.trainers, address, checked().shared_settings, checked().holdings};
    if (checked().stream) hello.data[0] = stream_holding();
    joined_ = true;
    pass_on(std::move(hello));
    for (WireMessage& message : std::exchange(held_, {})) pass_on(std::move(message));
  }

  void pass_on(WireMessage message) {
    if (joined_) return tell(coordinator_node, Role::coordinator, std::move(message));
    // A later request replaces an earlier one for the same thing, which bounds the list.
    const auto* set = std::get_if<SetRequest>(&message);
    std::erase_if(held_, [&](const WireMessage& held) {
      return held.index() == message.index() && (set == nullptr || std::get<SetRequest>(held).name == set->name);
    });
    held_.push_back(std::move(message));
  }

  void confirm_roster() {
    if (confirmed_ || roster_.peers.empty()) return;
    const bool complete = std::ranges::all_of(roster_.peers, [&](const Peer& peer) {
      return peer.id == stage().node() ? !peer.donor || state_generation_ == roster_.generation
                                       : linked_.contains(peer.id);
    });
    if (!complete) return;
    confirmed_ = true;
    for (const Peer& peer : roster_.peers) {
      if (peer.donor == stage().node()) tell({Role::replica}, Donate{peer.id, roster_.generation});
    }
    pass_on(Ready{roster_.generation});
  }

  /// Returns how many listeners there are.
  std::size_t announce_here(const Event& event) {
    std::size_t count = 0;
    for (std::uint32_t i = 0; i < checked().listeners.size(); ++i) {
      if (checked().listeners[i].mode != ListenerMode::watch_on_every_node) continue;
      tell({Role::listener, i}, Announce{event});
      ++count;
    }
    return count;
  }

  void end(Result result) {
    if (result_) return;
    result_ = std::move(result);
    stage().request_stop();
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
  std::vector<WireMessage> held_;
  std::set<NodeId> linked_;
  std::set<NodeId> dialling_;
  Roster roster_;
  bool confirmed_ = false;
  std::uint64_t state_generation_ = 0;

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
