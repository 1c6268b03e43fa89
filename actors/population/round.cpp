#include "actors/population/round.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace troupe {

Round::Round(const CheckedJob& checked, Pedigree& pedigree, std::vector<Starter> starters, Range steps,
             const Hyperparameters& changes)
    : checked_(checked), pedigree_(pedigree), steps_(steps), heats_(starters.size()) {
  for (std::uint32_t member = 0; member < starters.size(); ++member) {
    if (!starters[member].entrant.stopped) {
      heats_[member].route = route_for(member, starters[member], changes);
      waiting_.push_back(member);
    }
    heats_[member].entrant = std::move(starters[member].entrant);
  }
}

Registry::Route Round::route_for(std::uint32_t member, const Starter& starter, const Hyperparameters& changes) {
  const Spot from = starter.entrant.at;
  Stretch stretch{member, steps_.begin, starter.entrant.seed, starter.entrant.settings, starter.noise};
  stretch.settings.insert(changes.begin(), changes.end());
  const Stretch* last = from.branch == 0 ? nullptr : &pedigree_.branches.at(from.branch).stretch;
  const bool goes_on =
      last != nullptr && last->member == member && last->settings == stretch.settings && stretch.noise == 0;
  if (!goes_on) pedigree_.branches[++pedigree_.last_branch] = {from, std::move(stretch)};
  const std::uint64_t branch = goes_on ? from.branch : pedigree_.last_branch;
  // Weights that are only scored stay as they were after their branch's first step.
  const std::uint64_t step = checked_.computes_gradients ? steps_.end : pedigree_.branches.at(branch).stretch.step + 1;
  return {from, {branch, step}, steps_, member};
}

bool Round::deal(Registry& registry) {
  constexpr std::size_t looked_at = 32;
  const auto from = [this](std::uint32_t member) { return heats_[member].route->from; };
  while (!waiting_.empty()) {
    const std::optional<NodeId> node = registry.free_node();
    if (!node) return false;
    // A member whose state is already on the node saves a copy.
    const auto first_few = waiting_ | std::views::take(looked_at);
    auto next =
        std::ranges::find_if(first_few, [&](std::uint32_t member) { return registry.is_on(from(member), *node); });
    if (next == first_few.end())
      next = std::ranges::find_if(first_few, [&](std::uint32_t member) { return registry.is_held(from(member)); });
    if (next == first_few.end()) {
      for (const std::uint32_t member : first_few) registry.provide(from(member));
      return false;
    }
    registry.send(*heats_[*next].route);
    waiting_.erase(next);
    ++running_;
  }
  if (running_ > 0) return false;
  bool has_all = true;
  for (const Heat& heat : heats_) has_all &= !heat.route || heat.report->failure || registry.provide(heat.route->to);
  return has_all && registry.is_safe();
}

void Round::collect(const Registry::Route& route, LegReport report) {
  report.made = {};
  heats_.at(route.member.value()).report = std::move(report);
  --running_;
}

void Round::repeat(const Registry::Route& route) {
  waiting_.push_front(route.member.value());
  --running_;
}

void Round::add_spots(std::set<Spot>& spots) const {
  for (const Heat& heat : heats_) {
    if (heat.report && !heat.report->failure) spots.insert(heat.route->to);
  }
}

std::optional<Stop> Round::total_failure() const {
  const auto ran = [](const Heat& heat) { return heat.route.has_value(); };
  if (std::ranges::any_of(heats_, [&](const Heat& heat) { return ran(heat) && !heat.report->failure; }))
    return std::nullopt;
  return std::ranges::find_if(heats_, ran)->report->failure;
}

void Round::enter(std::uint32_t member, TakenRound& taken) {
  Heat& heat = heats_[member];
  Entrant& entrant = heat.entrant;
  if (heat.report->failure) {
    entrant.stopped = heat.report->failure;
    entrant.evaluation = {.step = steps_.begin, .train_loss = NAN};
    return;
  }
  for (const LegStep& step : heat.report->steps) {
    (step.fault ? taken.skipped_samples : taken.samples) += step.training.samples;
    step.fault ? void(++taken.skipped_steps) : void(entrant.interval_loss += step.training);
  }
  entrant.at = heat.route->to;
  entrant.evaluation = {steps_.end,
                        taken.epoch,
                        checked_.loss_of(entrant.interval_loss),
                        std::move(heat.report->validation),
                        checked_.all_records(entrant.interval_loss.records),
                        member};
}

// Scores that the ranking has computed anyway are always reported.
bool Round::is_evaluated() const {
  const CheckedPopulation& population = checked_.population.value();
  if (steps_.end % population.interval != 0) return false;
  if (population.ranks_by_validation || (checked_.job.validate_every == 0 && !checked_.job.train)) return true;
  const std::uint64_t period =
      checked_.job.validate_every > 0 ? checked_.job.validate_every : steps_in_an_epoch(checked_);
  return steps_.end / period > (steps_.end - population.interval) / period;
}

TakenRound Round::commit(Pace pace) {
  TakenRound taken{
      .steps = steps_.size(), .epoch = steps_.end / steps_in_an_epoch(checked_), .is_evaluated = is_evaluated()};
  double training = 0;
  double validating = 0;
  double legs = 0;
  pedigree_.members.clear();
  for (std::uint32_t member = 0; member < heats_.size(); ++member) {
    if (const std::optional<LegReport>& report = heats_[member].report) {
      training += report->training_seconds;
      validating += report->validation_seconds;
      ++legs;
      enter(member, taken);
    }
    pedigree_.members.push_back(std::move(heats_[member].entrant));
  }
  taken.seconds = validating > 0 ? pace.seconds * training / (training + validating) : pace.seconds;
  pace_ = pace;
  step_seconds_ = taken.seconds / legs / static_cast<double>(steps_.size());
  return taken;
}

StepEvent Round::event_of(std::uint32_t member, std::uint64_t index) {
  Entrant& entrant = pedigree_.members[member];
  LegStep& step = heats_[member].report->steps.at(index);
  const std::uint64_t number = steps_.begin + index + 1;
  const std::uint64_t epoch_steps = steps_in_an_epoch(checked_);
  const double share_left = 1 - (static_cast<double>(index + 1) / static_cast<double>(steps_.size()));
  entrant.skipped_in_a_row = step.fault ? entrant.skipped_in_a_row + 1 : 0;
  step.fault ? void(step.fault->in_a_row = entrant.skipped_in_a_row) : void(entrant.epoch_loss += step.training);
  if (number % epoch_steps == 0)
    epoch_ = {number / epoch_steps, number, checked_.loss_of(std::exchange(entrant.epoch_loss, {})), member};
  return {.step = number,
          .epoch = ((number - 1) / epoch_steps) + 1,
          .samples = step.training.samples,
          .loss = step.training.weight == 0 ? step.training.loss : checked_.loss_of(step.training),
          .lr = step.lr,
          .skipped = std::move(step.fault),
          .compute_seconds = step_seconds_,
          .nodes = pace_.nodes,
          .elapsed_seconds = pace_.elapsed_seconds - (share_left * pace_.seconds),
          .gradient_norms = std::move(step.norms),
          .records = std::move(step.training.records),
          .member = member};
}

std::optional<Event> Round::next_event() {
  if (epoch_) return *std::exchange(epoch_, std::nullopt);
  for (; events_ < steps_.size() * heats_.size(); ++events_) {
    const auto member = static_cast<std::uint32_t>(events_ % heats_.size());
    if (!pedigree_.members[member].stopped) return event_of(member, events_++ / heats_.size());
  }
  return std::nullopt;
}

}  // namespace troupe
