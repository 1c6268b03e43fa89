#include "actors/topologies/population/round.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

namespace troupe {

PopulationRound::PopulationRound(const CheckedJob& checked, const CheckedPopulation& population, LineageTree& lineages,
                                 std::vector<NextMember> next_members, Range steps, const Hyperparameters& changes)
    : checked_(checked), population_(population), lineages_(lineages), steps_(steps), intervals_(next_members.size()) {
  for (std::uint32_t member = 0; member < next_members.size(); ++member) {
    if (!next_members[member].record.stopped) {
      intervals_[member].route = route_for(member, next_members[member], changes);
      waiting_.push_back(member);
    }
    intervals_[member].record = std::move(next_members[member].record);
  }
}

StateRegistry::Route PopulationRound::route_for(std::uint32_t member, const NextMember& next_member,
                                                const Hyperparameters& changes) {
  const StateId from = next_member.record.at;
  Stretch stretch{member, steps_.begin, next_member.record.seed, next_member.record.settings, next_member.noise};
  stretch.settings.insert(changes.begin(), changes.end());
  const Stretch* last = from.branch == 0 ? nullptr : &lineages_.branches.at(from.branch).stretch;
  const bool goes_on =
      last != nullptr && last->member == member && last->settings == stretch.settings && stretch.noise == 0;
  if (!goes_on) lineages_.branches[++lineages_.last_branch] = {from, std::move(stretch)};
  const std::uint64_t branch = goes_on ? from.branch : lineages_.last_branch;
  // Weights that are only scored stay as they were after their branch's first step.
  const std::uint64_t step = checked_.computes_gradients ? steps_.end : lineages_.branches.at(branch).stretch.step + 1;
  return {from, {branch, step}, steps_, member};
}

bool PopulationRound::dispatch(StateRegistry& registry) {
  constexpr std::size_t looked_at = 32;
  const auto from = [this](std::uint32_t member) { return intervals_[member].route->from; };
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
    registry.send(*intervals_[*next].route);
    waiting_.erase(next);
    ++running_;
  }
  if (running_ > 0) return false;
  bool has_all = true;
  for (const MemberInterval& own : intervals_)
    has_all &= !own.route || own.report->failure || registry.provide(own.route->to);
  return has_all && registry.is_safe();
}

void PopulationRound::collect(const StateRegistry::Route& route, IntervalReport report) {
  report.made = {};
  intervals_.at(route.member.value()).report = std::move(report);
  --running_;
}

void PopulationRound::repeat(const StateRegistry::Route& route) {
  waiting_.push_front(route.member.value());
  --running_;
}

void PopulationRound::add_states(std::set<StateId>& ids) const {
  for (const MemberInterval& own : intervals_) {
    if (own.report && !own.report->failure) ids.insert(own.route->to);
  }
}

std::optional<Stop> PopulationRound::total_failure() const {
  const auto ran = [](const MemberInterval& own) { return own.route.has_value(); };
  if (std::ranges::any_of(intervals_, [&](const MemberInterval& own) { return ran(own) && !own.report->failure; }))
    return std::nullopt;
  return std::ranges::find_if(intervals_, ran)->report->failure;
}

void PopulationRound::enter(std::uint32_t member, TakenRound& taken) {
  MemberInterval& own = intervals_[member];
  MemberRecord& record = own.record;
  if (own.report->failure) {
    record.stopped = own.report->failure;
    record.evaluation = {.step = steps_.begin, .train_loss = NAN};
    return;
  }
  for (const LocalStep& step : own.report->steps) {
    (step.fault ? taken.skipped_samples : taken.samples) += step.training.samples;
    step.fault ? void(++taken.skipped_steps) : void(record.interval_loss += step.training);
  }
  record.at = own.route->to;
  record.evaluation = {steps_.end,
                       steps_.end / own.report->steps_in_an_epoch,
                       checked_.loss_of(record.interval_loss),
                       std::move(own.report->validation),
                       checked_.all_records(record.interval_loss.records),
                       member};
}

// Scores that the ranking has computed anyway are always reported.
bool PopulationRound::is_evaluated() const {
  if (steps_.end % population_.interval != 0) return false;
  if (population_.ranks_by_validation || (checked_.job.validate_every == 0 && !checked_.job.train)) return true;
  const std::uint64_t period =
      checked_.job.validate_every > 0 ? checked_.job.validate_every : steps_in_an_epoch(checked_);
  return steps_.end / period > std::min(steps_.begin, steps_.end - population_.interval) / period;
}

TakenRound PopulationRound::commit(Pace pace) {
  TakenRound taken{
      .steps = steps_.size(), .epoch = steps_.end / steps_in_an_epoch(checked_), .is_evaluated = is_evaluated()};
  double training = 0;
  double validating = 0;
  double intervals = 0;
  lineages_.members.clear();
  for (std::uint32_t member = 0; member < intervals_.size(); ++member) {
    if (const std::optional<IntervalReport>& report = intervals_[member].report) {
      training += report->training_seconds;
      validating += report->validation_seconds;
      ++intervals;
      enter(member, taken);
    }
    lineages_.members.push_back(std::move(intervals_[member].record));
  }
  taken.seconds = validating > 0 ? pace.seconds * training / (training + validating) : pace.seconds;
  pace_ = pace;
  step_seconds_ = taken.seconds / intervals / static_cast<double>(steps_.size());
  return taken;
}

StepEvent PopulationRound::event_of(std::uint32_t member, std::uint64_t index) {
  MemberRecord& record = lineages_.members[member];
  LocalStep& step = intervals_[member].report->steps.at(index);
  const std::uint64_t number = steps_.begin + index + 1;
  const std::uint64_t epoch_steps = intervals_[member].report->steps_in_an_epoch;
  const double share_left = 1 - (static_cast<double>(index + 1) / static_cast<double>(steps_.size()));
  record.skipped_in_a_row = step.fault ? record.skipped_in_a_row + 1 : 0;
  step.fault ? void(step.fault->in_a_row = record.skipped_in_a_row) : void(record.epoch_loss += step.training);
  if (number % epoch_steps == 0)
    epoch_ = {number / epoch_steps, number, checked_.loss_of(std::exchange(record.epoch_loss, {})), member};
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

std::optional<Event> PopulationRound::next_event() {
  if (epoch_) return *std::exchange(epoch_, std::nullopt);
  for (; events_ < steps_.size() * intervals_.size(); ++events_) {
    const auto member = static_cast<std::uint32_t>(events_ % intervals_.size());
    if (!lineages_.members[member].stopped) return event_of(member, events_++ / intervals_.size());
  }
  return std::nullopt;
}

}  // namespace troupe
