// The coordinator's part in a takeover: it gives every node a record between rounds, goes on from one that an earlier
// leader gave, and steps down when its voters stop answering.

#include <fmt/format.h>

#include "actors/coordinator/coordinator.hpp"
#include "core/archive.hpp"

namespace troupe {
namespace {

struct RecordBody {
  /// Without the evaluations, which are sent only once, and a stream's window, which starts again.
  Progress progress{};
  std::optional<Stop> stop{};
  bool was_asked_to_stop = false;
  bool is_paused = false;
  bool may_save = true;
  Hyperparameters requested_changes{};
  std::uint64_t last_number = 0;
  std::string driver{};

  void serialize(auto& archive) {
    archive(progress, stop, was_asked_to_stop, is_paused, may_save, requested_changes, last_number, driver);
  }
};

}  // namespace

// Going on from a record

void Coordinator::inherit(const HeldRecord& held) {
  const Record& record = held.record;
  RecordBody body;
  unpack({.bytes = record.body}, body);
  body.progress.evaluations = record.evaluations;
  tracker_.adopt(std::move(body.progress));
  tracker_.set_state(held.state);
  tracker_.set_saved_settings(record.cluster.value().saved_settings);
  has_state_ = is_successor_ = true;
  stop_ = std::move(body.stop);
  was_asked_to_stop_ = body.was_asked_to_stop;
  is_paused_ = body.is_paused;
  may_save_ = body.may_save;
  requested_changes_ = std::move(body.requested_changes);
  // The earlier leader went on counting after its record, and so may another successor have.
  const std::uint64_t gap = context().term() << 32U;
  last_number_ = body.last_number + gap;
  round_ = new_number();
  membership_.inherit(record, record.generation + gap);
  driver_->take_over(body.driver);
}

// Those that come later must copy the state, and lose what else they held.
Task<> Coordinator::wait_for_earlier_nodes() {
  constexpr Seconds patience{0.25};
  const Time deadline = after(context().now(), patience);
  wake_after(patience);
  ping_later();
  co_await until([&] { return !membership_.awaits_earlier_nodes() || context().now() >= deadline; });
  membership_.give_up_earlier_nodes();
}

// Giving records

const std::set<NodeId>& Coordinator::wanted_voters() const {
  return driver_->survives_leader() ? membership_.nodes().voters() : only_leader_;
}

bool Coordinator::replicate() {
  // A successor makes the last evaluation again, since checkpoints must not know of it.
  if (before_last_evaluation_) return true;
  const bool has_new_voters = quorum_.move_towards(wanted_voters(), context().now());
  const bool has_new_nodes = recorded_generation_ != nodes().generation();
  if (has_new_voters || (!quorum_.is_alone() && (has_new_nodes || is_record_stale_))) send_record(has_new_voters);
  if (has_new_nodes) generations_first_record_ = quorum_.index();
  // Steps go on while their records are on the way. Whatever is written or shown waits. So does a new generation,
  // whose nodes may have followed a later leader.
  const bool must_wait = stop_ || !saves_.empty() || listeners_.holds_weights();
  if (quorum_.committed() < generations_first_record_) return false;
  return quorum_.has_committed_its_voters() && (!must_wait || quorum_.committed() == quorum_.index());
}

void Coordinator::send_record(bool has_new_voters) {
  quorum_.note_sent(true, context().now());
  const RecordBody body{tracker_.summary(), stop_,        was_asked_to_stop_, is_paused_, may_save_,
                        requested_changes_, last_number_, driver_->record()};
  Record record{.position = {context().term(), quorum_.index()},
                .generation = nodes().generation(),
                .sent_at = context().now().time_since_epoch().count(),
                .body = pack(body).bytes};
  const std::vector<Evaluation>& evaluations = progress().evaluations;
  const std::optional<std::uint64_t> last = evaluations.empty() ? std::nullopt : std::optional(evaluations.back().step);
  if (std::exchange(recorded_generation_, record.generation) != record.generation || has_new_voters) {
    record.cluster = membership_.cluster(quorum_.voters());
    record.cluster->saved_settings = tracker_.saved_settings();
  } else {
    record.evaluations_after = std::min(recorded_evaluation_, last);
  }
  const auto is_held = [&](const Evaluation& evaluation) { return evaluation.step <= record.evaluations_after; };
  record.evaluations.assign(std::ranges::partition_point(evaluations, is_held), evaluations.end());
  recorded_evaluation_ = last;
  is_record_stale_ = false;
  broadcast(Role::model, record);
  if (quorum_.is_alone()) tell_watchers_what_is_committed();
  ping_later();
}

void Coordinator::ping() {
  quorum_.note_sent(false, context().now());
  const Ping message{context().now().time_since_epoch().count()};
  for (const NodeList::Entry& entry : nodes().everyone()) tell(entry.peer.id, Role::node_agent, message);
}

void Coordinator::ping_later() {
  constexpr double pings_in_a_lease = 8;
  const Seconds period = quorum_.lease_time() / pings_in_a_lease;
  if (quorum_.is_alone() || phase_ == Phase::over || after(context().now(), period) >= next_ping_at_) return;
  set_timer(period, [this, due = next_ping_at_ = after(context().now(), period)] {
    if (due != next_ping_at_) return;
    next_ping_at_ = Time::max();
    if (!quorum_.is_alone()) ping();
    ping_later();
  });
}

void Coordinator::on(Acknowledgement& answer) {
  if (quorum_.is_alone()) return;
  if (answer.term > context().term()) return step_down({.cause = "a node has voted in a later election"});
  const bool was_changing = !quorum_.has_committed_its_voters();
  quorum_.acknowledge(sender(), answer.position.term == context().term() ? answer.position.index : 0,
                      Time(Time::duration(answer.sent_at)));
  if (was_changing && quorum_.has_committed_its_voters() && quorum_.voters() == Voters{wanted_voters()})
    node().log.info("{} nodes can take over from each other", quorum_.voters()[0].size());
  tell_watchers_what_is_committed();
}

void Coordinator::tell_watchers_what_is_committed() {
  listeners_.tell_watchers(quorum_.is_alone() ? ListenerHub::all_events : quorum_.committed());
}

Task<> Coordinator::confirm_the_lead() {
  const Time now = context().now();
  if (!quorum_.is_alone()) ping();
  co_await until([&] { return quorum_.is_alone() || quorum_.confirmed_at() >= now; });
  listeners_.tell_watchers(ListenerHub::all_events);
}

// Stepping down

void Coordinator::on(GiveWay& request) {
  if (phase_ == Phase::gathering && has_state_ && !is_successor_)
    step_down({.cause = "the run has gone on under another node, which this one joins as a worker",
               .successor = request.successor});
}

bool Coordinator::still_leads() {
  if (phase_ != Phase::over && !lease_->holds_at(context().now())) {
    step_down(
        {.cause = fmt::format("fewer than half of the nodes have answered for {:g} s", quorum_.lease_time().count())});
  }
  return phase_ != Phase::over;
}

void Coordinator::step_down(SteppedDown news) {
  lease_->revoke();
  phase_ = Phase::over;
  if (is_aborted_) news.abort = stop_;
  tell({Role::node_agent}, std::move(news));
}

}  // namespace troupe
