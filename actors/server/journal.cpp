#include "actors/server/journal.hpp"

#include <algorithm>

#include "core/archive.hpp"

namespace troupe {

std::uint64_t Journal::last_ticket_of(NodeId node, std::uint32_t index) const {
  const auto tickets = books_.last_tickets.find(node);
  return tickets != books_.last_tickets.end() && tickets->second.contains(index) ? tickets->second.at(index) : 0;
}

void Journal::open_books() {
  const std::vector<Evaluation>& evaluations = ledger_.progress().evaluations;
  if (!evaluations.empty()) books_.last_evaluated = evaluations.back().step;
  books_.before = ledger_.summary();
  books_.steps.clear();
}

void Journal::begin(std::uint64_t id, std::uint32_t shards) {
  ledger_.name_run(id);
  pending_.reset();
  news_.clear();
  books_ = {};
  open_books();
  head_ = {.id = id,
           .run = ledger_.progress().run,
           .shards = shards,
           .step = ledger_.progress().step,
           .books = pack(books_).bytes};
}

bool Journal::adopt(const ShardCommit& head, std::vector<Evaluation> evaluations) {
  if (head.step < ledger_.progress().step) return false;
  unpack({.bytes = head.books}, books_);
  Progress before = books_.before;
  std::erase_if(evaluations, [&](const Evaluation& evaluation) { return evaluation.step > books_.last_evaluated; });
  before.evaluations = std::move(evaluations);
  ledger_.adopt(std::move(before));
  for (const BookedStep& step : books_.steps) {
    StepEvent event{.samples = step.training.samples,
                    .lr = step.lr,
                    .nodes = step.nodes,
                    .gradient_norms = step.gradient_norms,
                    .staleness = step.staleness};
    if (!step.bad_value.empty()) event.skipped = {.actor = step.bad_actor, .value = step.bad_value};
    news_.push_back(
        {ledger_.record_step({.event = event, .training = step.training, .after = step.after, .seconds = step.seconds}),
         true});
  }
  head_ = head;
  return true;
}

void Journal::append(std::uint64_t id, std::uint64_t generation, ShardCommit commit) {
  commit.id = id;
  commit.previous = head_->id;
  commit.run = head_->run;
  commit.generation = generation;
  commit.shards = head_->shards;
  commit.length = head_->length + 1;
  commit.books = pack(books_).bytes;
  head_ = std::move(commit);
}

void Journal::append_steps(std::uint64_t id, const Membership& members, std::vector<Entry> entries) {
  ShardCommit commit{.step = entries.back().update.steps.end};
  const std::vector<Evaluation>& evaluations = ledger_.progress().evaluations;
  const auto is_booked = [&](const Evaluation& evaluation) { return evaluation.step <= books_.last_evaluated; };
  commit.evaluations.assign(std::ranges::partition_point(evaluations, is_booked), evaluations.end());
  open_books();
  std::erase_if(books_.last_tickets, [&](const auto& tickets) {
    return std::ranges::none_of(members.entries(), [&](const auto& entry) { return entry.peer.id == tickets.first; });
  });
  for (const Entry& entry : entries) {
    commit.updates.push_back(entry.update);
    if (entry.trainer && entry.update.kind != ShardUpdate::Kind::skip)
      books_.last_tickets[entry.trainer->first][entry.trainer->second] = entry.update.tickets[0];
    for (const auto& [event, training, scoring, after, seconds] : entry.steps) {
      const NonFinite fault = event.skipped.value_or(NonFinite{});
      books_.steps.push_back({training, after, seconds, event.lr, event.staleness, event.nodes, event.gradient_norms,
                              fault.actor, fault.value});
    }
  }
  append(id, members.generation(), std::move(commit));
  pending_ = std::move(entries);
}

// The books stay those from before the validation, but must say which weights the shards keep as the best.
void Journal::append_best(std::uint64_t id, const Membership& members) {
  books_.before.best = ledger_.progress().best;
  books_.before.best_kept_by = ledger_.progress().best_kept_by;
  append(id, members.generation(), {.step = head_->step, .keeps_best = true});
  pending_.emplace();
}

void Journal::settle() {
  if (!pending_) return;
  for (Entry& entry : *pending_) {
    for (TakenStep& step : entry.steps) news_.push_back({ledger_.record_step(std::move(step))});
  }
  pending_.reset();
}

Journal::News Journal::take_news() {
  News news = std::move(news_.front());
  news_.pop_front();
  return news;
}

}  // namespace troupe
