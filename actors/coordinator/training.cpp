// The coordinator's part of training: the start, the limits, the clock, and going back.

#include "actors/coordinator/coordinator.hpp"
#include "core/text.hpp"

namespace troupe {

void Coordinator::begin_training() {
  const char* action = progress().step > 0 || job().resume ? "resuming" : "starting";
  node().log.info("{} at step {}, with {} on {}", is_successor_ ? "taking over" : action, progress().step,
                  counted(nodes().trainers(), "trainer"), counted(nodes().entries().size(), "node"));
  for (const auto& [key, used] : progress().data.used) {
    const auto holds = [&](const NodeList::Entry& entry) { return entry.data[0].key == key; };
    if (!checked().local[0] || used == 0 || std::ranges::any_of(nodes().entries(), holds)) continue;
    node().log.warn(
        "no node has the local data of which {} had been used; changed data counts as new, and is used from its "
        "start",
        counted(used, "sample"));
  }
  phase_ = Phase::training;
  began_at_ = context().now();
  restore_listeners_and_changes();
  StartEvent start = tracker_.start_event(partitioner_.total_steps());
  start.is_takeover = is_successor_;
  if (is_successor_) start.evaluations = progress().evaluations;
  next_event_ = {std::move(start)};
}

void Coordinator::warn_of_spare_trainers() {
  // A node's idle threads help with a built-in network's portions.
  const bool shares_portions = node().placement.cards.empty() && !checked().spec.architecture.empty();
  const std::uint64_t takers = shares_portions ? nodes().entries().size() : nodes().trainers();
  if (takers <= checked().portions || job().steps == 0) return;
  node().log.warn("a batch has {}, which leaves {}; raise topology.portions to use them",
                  counted(checked().portions, "portion"),
                  counted(takers - checked().portions, shares_portions ? "spare node" : "spare trainer"));
}

void Coordinator::restore_listeners_and_changes() {
  listeners_.restore_deciders(progress().listeners);
  for (const auto& [name, value] : requested_changes_) tracker_.change(name, value);
}

void Coordinator::go_back_to(Progress earlier) {
  earlier.repeated_steps = progress().repeated_steps + (progress().step - earlier.step);
  tracker_.adopt(std::move(earlier));
  restore_listeners_and_changes();
  must_start_again_ = phase_ == Phase::training;
  // All of these follow from steps that will be taken again.
  saves_.clear();
  test_.reset();
  before_last_evaluation_.reset();
  if (!was_asked_to_stop_) stop_.reset();
}

std::optional<Stop> Coordinator::limit_reached() const {
  const bool drained =
      checked().stream && partitioner_.is_complete() && partitioner_.samples_left(progress().data) == 0;
  return drained ? Stop{.detail = "the streams closed"} : tracker_.limit_reached();
}

bool Coordinator::is_overdue(std::uint64_t waiting) {
  if (waiting > 0 && !batch_deadline_) {
    batch_deadline_ = after(context().now(), checked().stream->options().max_wait);
    wake_after(checked().stream->options().max_wait);
  }
  const bool is_late = waiting > 0 && context().now() >= *batch_deadline_;
  if (waiting == 0 || is_late) batch_deadline_.reset();
  return is_late;
}

void Coordinator::skip_rest_of_epoch() {
  if (partitioner_.samples_left({}) == 0) return fail("no node has any training data");
  tracker_.move_to({.epoch = progress().data.epoch + 1});
}

double Coordinator::take_training_seconds() {
  const Time now = context().now();
  return Seconds(now - std::exchange(training_since_, now).value_or(now)).count();
}

void Coordinator::add_cost(NodeId from, const RoundCost& cost, std::optional<RoundCost>& cluster) {
  history().add_times(from, cost.compute_seconds, cost.exchange_seconds);
  Partitioner::note_pace(*nodes().find(from), cost.portion_seconds);
  if (!cluster) cluster = cost;
  cluster->compute_seconds = std::max(cluster->compute_seconds, cost.compute_seconds);
  // The slowest node waited for nobody, so its exchange is the exchange itself.
  cluster->exchange_seconds = std::min(cluster->exchange_seconds, cost.exchange_seconds);
  cluster->bytes_sent = std::max(cluster->bytes_sent, cost.bytes_sent);
}

TakenStep Coordinator::timed_step(const RoundCost& cost, double seconds, std::uint64_t steps) {
  const auto count = static_cast<double>(steps);
  return {.event = {.compute_seconds = cost.compute_seconds / count,
                    .exchange_seconds = cost.exchange_seconds / count,
                    .wait_seconds = std::max(seconds - cost.compute_seconds - cost.exchange_seconds, 0.0) / count,
                    .nodes = static_cast<std::uint32_t>(nodes().entries().size()),
                    .elapsed_seconds = elapsed_seconds()},
          .seconds = seconds / count};
}

}  // namespace troupe
