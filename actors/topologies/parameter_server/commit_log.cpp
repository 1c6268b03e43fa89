#include "actors/topologies/parameter_server/commit_log.hpp"

#include <algorithm>

#include "core/archive.hpp"

namespace troupe {

std::uint64_t CommitLog::last_ticket_of(NodeId node, std::uint32_t index) const {
  const auto tickets = record_.last_tickets.find(node);
  return tickets != record_.last_tickets.end() && tickets->second.contains(index) ? tickets->second.at(index) : 0;
}

void CommitLog::open_record() {
  const std::vector<Evaluation>& evaluations = tracker_.progress().evaluations;
  if (!evaluations.empty()) record_.last_evaluated = evaluations.back().step;
  record_.before = tracker_.summary();
  record_.steps.clear();
}

void CommitLog::begin(std::uint64_t id, std::uint64_t run, std::uint32_t shards) {
  wants_best_ = false;
  pending_.reset();
  unheard_.clear();
  record_ = {};
  open_record();
  head_ = {.id = id,
           .run = run == 0 ? id : run,
           .shards = shards,
           .step = tracker_.progress().step,
           .record = pack(record_).bytes};
}

bool CommitLog::adopt(const ShardCommit& head, std::vector<Evaluation> evaluations) {
  if (head.step < tracker_.progress().step) return false;
  unpack({.bytes = head.record}, record_);
  Progress before = record_.before;
  std::erase_if(evaluations, [&](const Evaluation& evaluation) { return evaluation.step > record_.last_evaluated; });
  before.evaluations = std::move(evaluations);
  tracker_.adopt(std::move(before));
  for (const RecordedStep& step : record_.steps) {
    StepEvent event{.samples = step.training.samples,
                    .lr = step.lr,
                    .nodes = step.nodes,
                    .gradient_norms = step.gradient_norms,
                    .staleness = step.staleness};
    if (!step.bad_value.empty()) event.skipped = {.actor = step.bad_actor, .value = step.bad_value};
    unheard_.push_back({tracker_.record_step(
                            {.event = event, .training = step.training, .after = step.after, .seconds = step.seconds}),
                        true});
  }
  head_ = head;
  return true;
}

void CommitLog::append(std::uint64_t id, std::uint64_t generation, ShardCommit commit) {
  commit.id = id;
  commit.previous = head_->id;
  commit.run = head_->run;
  commit.generation = generation;
  commit.shards = head_->shards;
  commit.length = head_->length + 1;
  commit.record = pack(record_).bytes;
  head_ = std::move(commit);
}

void CommitLog::append_steps(std::uint64_t id, const NodeList& members, std::vector<Entry> entries) {
  ShardCommit commit{.step = entries.back().update.steps.end};
  const std::vector<Evaluation>& evaluations = tracker_.progress().evaluations;
  const auto is_recorded = [&](const Evaluation& evaluation) { return evaluation.step <= record_.last_evaluated; };
  commit.evaluations.assign(std::ranges::partition_point(evaluations, is_recorded), evaluations.end());
  open_record();
  std::erase_if(record_.last_tickets, [&](const auto& tickets) {
    return std::ranges::none_of(members.entries(), [&](const auto& entry) { return entry.peer.id == tickets.first; });
  });
  for (const Entry& entry : entries) {
    commit.updates.push_back(entry.update);
    if (entry.trainer && entry.update.kind != ShardUpdate::Kind::skip)
      record_.last_tickets[entry.trainer->first][entry.trainer->second] = entry.update.tickets[0];
    for (const auto& [event, training, scoring, after, seconds] : entry.steps) {
      const NonFinite fault = event.skipped.value_or(NonFinite{});
      record_.steps.push_back({training, after, seconds, event.lr, event.staleness, event.nodes, event.gradient_norms,
                               fault.actor, fault.value});
    }
  }
  append(id, members.generation(), std::move(commit));
  pending_ = std::move(entries);
}

// The record stays that from before the validation, but must say which weights the shards keep as the best.
void CommitLog::append_best(std::uint64_t id, const NodeList& members) {
  wants_best_ = false;
  record_.before.best = tracker_.progress().best;
  record_.before.best_kept_by = tracker_.progress().best_kept_by;
  append(id, members.generation(), {.step = head_->step, .keeps_best = true});
  pending_.emplace();
}

void CommitLog::settle() {
  if (!pending_) return;
  for (Entry& entry : *pending_) {
    for (TakenStep& step : entry.steps) unheard_.push_back({tracker_.record_step(std::move(step))});
  }
  pending_.reset();
}

std::optional<Announcement> CommitLog::next_event() {
  if (unheard_.empty()) return std::nullopt;
  std::optional<Announcement> next = std::move(unheard_.front());
  unheard_.pop_front();
  return next;
}

}  // namespace troupe
