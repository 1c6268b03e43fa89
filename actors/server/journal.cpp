#include "actors/server/journal.hpp"

#include <algorithm>

#include "core/archive.hpp"

namespace troupe {
namespace {

/// What the ledger needs of a step, if nobody is to hear of it.
struct BookedStep {
  Tally training{};
  DataPosition after{};
  double seconds = 0;
  bool is_skipped = false;

  void serialize(auto& archive) { archive(training, after, seconds, is_skipped); }
};

}  // namespace

void Journal::begin(std::uint64_t id, std::uint32_t shards) {
  ledger_.name_run(id);
  head_ = {.id = id,
           .run = ledger_.progress().run,
           .shards = shards,
           .step = ledger_.progress().step,
           .books = pack(ledger_.summary(), std::vector<BookedStep>()).bytes};
}

bool Journal::adopt(const ShardCommit& head) {
  if (head.step < ledger_.progress().step) return false;
  Progress before;
  std::vector<BookedStep> steps;
  unpack({.bytes = head.books}, before, steps);
  ledger_.adopt(std::move(before));
  for (BookedStep& step : steps) {
    ledger_.record_step({.event = {.samples = step.training.samples,
                                   .skipped = step.is_skipped ? std::optional(NonFinite{}) : std::nullopt},
                         .training = step.training,
                         .after = std::move(step.after),
                         .seconds = step.seconds});
  }
  head_ = head;
  return true;
}

void Journal::append(std::uint64_t id, std::uint64_t generation, std::vector<Entry> entries, bool keeps_best) {
  ShardCommit commit{.id = id,
                     .previous = head_->id,
                     .run = head_->run,
                     .generation = generation,
                     .shards = head_->shards,
                     .step = entries.empty() ? head_->step : entries.back().update.steps.end,
                     .length = head_->length + 1,
                     .keeps_best = keeps_best};
  std::vector<BookedStep> booked;
  for (const Entry& entry : entries) {
    commit.updates.push_back(entry.update);
    for (const TakenStep& step : entry.steps)
      booked.push_back({step.training, step.after, step.seconds, step.event.skipped.has_value()});
  }
  commit.books = pack(ledger_.summary(), booked).bytes;
  head_ = std::move(commit);
  pending_ = std::move(entries);
}

void Journal::settle(const Errand::Answers& answers) {
  if (!pending_) return;
  for (std::size_t i = 0; i < pending_->size(); ++i) {
    const bool overflowed = std::ranges::any_of(
        answers, [i](const auto& answer) { return i < answer.second.refused.size() && answer.second.refused[i] != 0; });
    for (TakenStep& step : (*pending_)[i].steps) {
      if (overflowed && !step.event.skipped) step.event.skipped = {.actor = "optimizer", .value = "update"};
      events_.push_back(ledger_.record_step(std::move(step)));
    }
  }
  pending_.reset();
}

StepEvent Journal::take_event() {
  StepEvent event = std::move(events_.front());
  events_.pop_front();
  return event;
}

}  // namespace troupe
