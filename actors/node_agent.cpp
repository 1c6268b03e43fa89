#include "actors/participant.hpp"

namespace troupe {
namespace {

class NodeAgent final : public Participant {
 public:
  NodeAgent(const ActorArgs& args, std::vector<ActorId> others, LeadersActors leaders)
      : Participant(args, std::move(others), std::move(leaders)) {
    handle<StreamChanged, PauseRequest, SetRequest, StopRequest, LeaveRequest, Announce, Finish, Retired,
           ListenerReply>(this);
  }

  // The host

  void on(StreamChanged& /*changed*/) {
    if (has_joined() && node().placement.trainers > 0) pass_on(StreamGrew{stream_share()});
  }

  void on(PauseRequest& request) { pass_on(request); }
  void on(SetRequest& request) { pass_on(request); }

  void on(StopRequest& request) {
    if (request.why.reason == StopReason::failed && !failure_) failure_ = request.why;
    if (!has_joined()) return drop_out(request.why);
    stop_request_ = request;
    pass_on(request);
  }

  void on(LeaveRequest& request) {
    leaving_ = true;
    if (context().leads()) return pass_on(StopRequest{{.reason = StopReason::cancelled, .detail = request.reason}});
    if (has_joined()) return pass_on(request);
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

  void on(ListenerReply& reply) {
    result_->dropped_events += reply.dropped_events;
    if (--awaited_ == 0) close();
  }

 private:
  [[nodiscard]] DataShare stream_share() const {
    const SampleQueue::Supply supply = checked().stream->take_supply();
    return {.key = context().node(), .samples = {supply.released, supply.pushed}, .complete = supply.closed};
  }

  [[nodiscard]] Hello hello() const override {
    const Placement& placement = node().placement;
    Hello hello{.rank = placement.rank,
                .trainers = placement.trainers,
                .settings = checked().shared_settings,
                .data = checked().data_shares,
                .serves = (placement.serves && checked().traits.uses_shards) || checked().traits.spreads_state};
    if (placement.takeover) hello.leaders_settings = checked().leaders_settings();
    if (checked().stream) hello.data[0] = stream_share();
    for (std::size_t split = 0; split < hello.data.size() && placement.trainers == 0; ++split) {
      if (checked().local.at(split)) hello.data.at(split) = {};
    }
    return hello;
  }

  // A leader counts a node that has asked to leave as on its side, so that node must never vote.
  void on_leader_lost() override {
    if (leaving_) return drop_out({.reason = StopReason::cancelled, .detail = "this node left the run"});
    if (failure_) return drop_out(*failure_);
    if (stop_request_) pass_on(*stop_request_);
  }

  void drop_out(const Stop& why) override { end({.stop = why, .steps = node().snapshots->latest().step()}); }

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
    withdraw();
    if (!result_->ok()) context().request_stop();
    awaited_ = others().size();
    for (const ActorId other : others()) tell(other, Retire{});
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

  bool leaving_ = false;
  /// It is sent again to a later leader.
  std::optional<StopRequest> stop_request_;
  bool listening_ = false;
  std::optional<Stop> failure_;
  std::optional<Result> result_;
  std::size_t awaited_ = 0;
};

}  // namespace

std::shared_ptr<Actor> make_node_agent(const ActorArgs& args, const std::vector<ActorId>& others,
                                       const LeadersActors& leaders) {
  return std::make_shared<NodeAgent>(args, others, leaders);
}

}  // namespace troupe
