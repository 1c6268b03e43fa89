#include "actors/coordinator/progress_tracker.hpp"

#include <algorithm>

#include "core/text.hpp"

namespace troupe {

ProgressTracker::ProgressTracker(const CheckedJob& checked) : checked_(checked) {
  if (!checked.job.resume) {
    make_scheduled_changes();
    return;
  }
  progress_ = CheckpointContents::of(*checked.job.resume).progress;
  if (!checked.has_listener(progress_.best_kept_by)) progress_.best.reset();
  // A stream's samples were in the memory of the process that has gone.
  if (checked.stream) progress_.data = {.epoch = progress_.data.epoch};
  // Troupe 0.1 kept a histogram in place of ranks, so a stream's window that it began starts again.
  if (progress_.window.rankings.empty() && std::ranges::any_of(checked.metrics, &Metric::needs_ranks))
    progress_.window = {};
}

void ProgressTracker::make_scheduled_changes() {
  const auto due = checked_.job.changes.find(progress_.step);
  if (due == checked_.job.changes.end()) return;
  for (const auto& [name, value] : due->second) change(name, value);
}

Rates ProgressTracker::rates(std::uint64_t total_steps, std::uint64_t ahead) const {
  return checked_.rates(progress_.changes, {progress_.updates + ahead, progress_.data.epoch, total_steps});
}

void ProgressTracker::record_round(const TakenRound& round) {
  progress_.updates = progress_.step += round.steps;
  progress_.epochs_announced = progress_.data.epoch = round.epoch;
  progress_.samples += round.samples;
  progress_.skipped_steps += round.skipped_steps;
  progress_.skipped_samples += round.skipped_samples;
  progress_.train_seconds += round.seconds;
  progress_.evaluation_due = round.is_evaluated;
}

void ProgressTracker::follow_member(const Evaluation& member, const LossSums& training, ModelState state) {
  state_.member = progress_.member = member.member;
  progress_.loss_since_evaluation = training;
  state_.step = member.step;
  state_.weights = std::move(state.weights);
  state_.slots = std::move(state.slots);
}

StepEvent ProgressTracker::record_step(TakenStep step) {
  StepEvent& event = step.event;
  LossSums loss = step.training.without_sums();
  loss.samples = event.samples;
  event.records = loss.records;
  event.step = ++progress_.step;
  event.epoch = progress_.data.epoch + 1;
  event.loss = loss.weight == 0 ? loss.loss : checked_.loss_of(loss);
  if (event.skipped) {
    event.skipped->in_a_row = ++progress_.skipped_in_a_row;
    ++progress_.skipped_steps;
    progress_.skipped_samples += event.samples;
  } else {
    ++progress_.updates;
    progress_.skipped_in_a_row = 0;
    progress_.samples += event.samples;
    progress_.epoch_loss += loss;
    progress_.loss_since_evaluation += loss;
    progress_.window += step.scoring;
  }
  progress_.bytes_sent += event.bytes_sent;
  progress_.train_seconds += step.seconds;

  if (const std::uint64_t period = checked_.job.validate_every; period > 0) {
    progress_.evaluation_due = progress_.step % period == 0;
  } else if (checked_.stream) {
    progress_.evaluation_due = progress_.loss_since_evaluation.samples >= checked_.stream->options().window;
  }
  move_to(std::move(step.after));
  make_scheduled_changes();
  return std::move(event);
}

void ProgressTracker::move_to(DataPosition position) {
  if (position.epoch > progress_.data.epoch) {
    for (const auto& [key, size] : away_) progress_.lost_samples += progress_.data.count_unused(key, {0, size});
    away_.clear();
    progress_.evaluation_due |= checked_.job.validate_every == 0;
  }
  progress_.data = std::move(position);
}

void ProgressTracker::record_departure(const DataShare& data) {
  if (checked_.stream) {
    progress_.lost_samples += progress_.data.count_unused(data.key, data.samples);
  } else if (checked_.local[0]) {
    away_[data.key] = data.samples.size();
  }
}

ValidationEvent ProgressTracker::record_evaluation(Scores scores) {
  progress_.evaluation_due = false;
  progress_.window = {};
  if (progress_.evaluations.size() == most_evaluations) progress_.evaluations.erase(progress_.evaluations.begin());
  const LossSums trained = std::exchange(progress_.loss_since_evaluation, {});
  progress_.evaluations.push_back({.step = progress_.step,
                                   .epoch = progress_.data.epoch,
                                   .train_loss = checked_.loss_of(trained),
                                   .validation = std::move(scores),
                                   .records = checked_.all_records(trained.records),
                                   .member = progress_.member});
  return {progress_.evaluations.back(), checked_.of_member(state_.member).as_weights(state_.weights, progress_.step)};
}

std::optional<EpochEvent> ProgressTracker::take_epoch() {
  if (progress_.epochs_announced == progress_.data.epoch) return std::nullopt;
  return EpochEvent{++progress_.epochs_announced, progress_.step,
                    checked_.loss_of(std::exchange(progress_.epoch_loss, {}))};
}

void ProgressTracker::record_reply(const ListenerReply& reply) {
  const std::string& name = checked_.listeners[reply.listener].name;
  progress_.listeners[name] = reply.state;
  for (const auto& [changed, value] : reply.changes) change(changed, value);
  if (!reply.keep_as_best) return;
  progress_.best = progress_.evaluations.back();
  progress_.best_kept_by = name;
  state_.keep_as_best();
}

bool ProgressTracker::is_evaluated() const {
  return !progress_.evaluations.empty() && progress_.evaluations.back().step == progress_.step;
}

std::optional<Stop> ProgressTracker::limit_reached() const {
  const Job& job = checked_.job;
  const bool has_all_epochs = job.epochs && progress_.data.epoch >= *job.epochs;
  if (!has_all_epochs && (!job.steps || progress_.step < *job.steps)) return std::nullopt;
  if (progress_.samples == 0 && progress_.skipped_steps > 0)
    return Stop{StopReason::non_finite, "every step was skipped, so the model is untrained"};
  return Stop{.detail = has_all_epochs ? counted(progress_.data.epoch, "epoch") : counted(progress_.step, "step")};
}

Scores scores_of(const CheckedJob& checked, const LossSums& scored) {
  const bool has_values = scored.samples > 0;
  Scores scores{.samples = scored.samples, .values = {{"loss", checked.loss_of(scored)}}};
  if (!checked.job.validation && !checked.stream && !has_values) return {};
  // Sums that are missing, because nothing was scored, count as zeros.
  std::vector<double> sums = scored.sums;
  std::size_t offset = 0;
  for (const auto& metric : checked.metrics) {
    if (metric->needs_ranks()) {
      const auto own = scored.rankings.find(metric->name());
      scores.values[metric->name()] =
          metric->value_of_ranks((own == scored.rankings.end() ? Ranking() : own->second).sorted());
      continue;
    }
    sums.resize(std::max(sums.size(), offset + metric->sum_count()));
    scores.values[metric->name()] = metric->value(std::span(sums).subspan(offset, metric->sum_count()));
    offset += metric->sum_count();
  }
  for (const auto& [name, summary] : checked.all_records(scored.records))
    scores.values.try_emplace(name, summary.mean());
  return scores;
}

StartEvent ProgressTracker::start_event(std::uint64_t total_steps) const {
  return {progress_.step, progress_.data.epoch, total_steps, checked_.reported(), checked_.traits.members};
}

Result ProgressTracker::result(const Stop& stop) const {
  Result result{.stop = stop,
                .steps = progress_.step,
                .epochs = progress_.data.epoch,
                .samples = progress_.samples,
                .skipped_steps = progress_.skipped_steps,
                .skipped_samples = progress_.skipped_samples,
                .unreadable_samples = checked_.unreadable.size(),
                .lost_samples = progress_.lost_samples,
                .lost_updates = progress_.lost_updates,
                .repeated_steps = progress_.repeated_steps,
                .bytes_sent = progress_.bytes_sent,
                .train_seconds = progress_.train_seconds,
                .model = progress_.best ? checked_.best_weights(state_) : checked_.latest_weights(state_),
                .best = progress_.best,
                .evaluations = progress_.evaluations};
  if (progress_.best || is_evaluated()) {
    const Scores& scores = (progress_.best ? *progress_.best : progress_.evaluations.back()).validation;
    if (scores.samples > 0) result.validation = scores;
  }
  return result;
}

CheckpointContents ProgressTracker::checkpoint() const {
  const CheckedJob& own = checked_.of_member(state_.member);
  return {.settings = saved_settings_,
          .tensors = *own.tensors,
          .progress = progress_,
          .state = state_,
          .notes = own.noted.notes()};
}

Progress ProgressTracker::summary() {
  std::vector<Evaluation> evaluations = std::exchange(progress_.evaluations, {});
  LossSums window = std::exchange(progress_.window, {});
  Progress small = progress_;
  progress_.evaluations = std::move(evaluations);
  progress_.window = std::move(window);
  return small;
}

void ProgressTracker::adopt(Progress progress) {
  progress_ = std::move(progress);
  if (!checked_.has_listener(progress_.best_kept_by)) progress_.best.reset();
}

}  // namespace troupe
