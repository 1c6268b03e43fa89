#include "actors/local/lane.hpp"

#include <algorithm>

#include "actors/coordinator/dealer.hpp"
#include "actors/tree.hpp"
#include "actors/update.hpp"
#include "actors/workbench.hpp"
#include "core/vector_math.hpp"

namespace troupe {
namespace {

/// result = base + scale * (to - from), which leaves `base` as it is where they are equal.
TROUPE_VECTORIZED void add_change(const float* base, float scale, const float* to, const float* from,
                                  std::span<float> result) {
  for (std::size_t i = 0; i < result.size(); ++i) result[i] = base[i] + (scale * (to[i] - from[i]));
}

}  // namespace

bool takes_mean(const CheckedJob& checked, const LocalRound& round) {
  return checked.replicas.value().travels == Travels::mean || round.steps.size() == 0;
}

const Floats& training_weights(const CheckedJob& checked, const ModelState& common, std::uint64_t earlier_rounds) {
  return checked.replicas.value().averages_passes && earlier_rounds > 0 ? common.slots.back() : common.weights;
}

void Lane::advance(std::optional<Computed> computed) {
  computed ? take_step(std::move(*computed)) : begin_replica();
  while (turn_ == batches().size()) {
    end_replica();
    if (++left_.begin == left_.end) return;
    begin_replica();
  }
}

Work Lane::work() const {
  const LocalRound& round = from_->round;
  Work work{.round = round.step.round,
            .now = assignment(turn_),
            .weights = node_.device->take(now_.state.weights),
            .hyperparameters = node_.checked.for_passes(round.step.hyperparameters)};
  if (turn_ + 1 < batches().size()) work.next.push_back(assignment(turn_ + 1));
  return work;
}

std::uint64_t Lane::place_in_line() const {
  // Gossip does not average after a round, so rounds that are short must not always pass over the same replicas.
  const std::uint64_t count = replicas().count;
  const std::uint64_t first = replicas().travels == Travels::gossip ? from_->round.steps.begin % count : 0;
  return (replica() + count - first) % count;
}

Range Lane::batches() const { return from_->round.steps.part(place_in_line(), replicas().count); }

Assignment Lane::assignment(std::uint64_t turn) const {
  const std::uint64_t step = from_->round.steps.begin + (turn * replicas().count) + place_in_line() + 1;
  Assignment work = whole_step(node_.checked, replicas().takes_runs ? batches().begin + turn + 1 : step);
  work.step = step;
  return work;
}

void Lane::begin_replica() {
  const LocalRound& round = from_->round;
  const std::size_t slots = node_.checked.rule->slot_count();
  first_weights_ = training_weights(node_.checked, from_->common, round.earlier_rounds).on_host();
  turn_ = 0;
  weight_ = 0;
  statistics_.clear();
  if (replicas().averaged_slots > 0) {
    now_ = {from_->common.on_host(), round.local_updates};
    now_.state.weights = first_weights_;
    return now_.state.slots.resize(slots);
  }
  const Outset& outset = round.outsets.at(replica() - round.step.work.mine.begin);
  own_ = outset.state != Outset::State::fresh
             ? from_->states.at(replica())
             : ReplicaState{replicas().travels == Travels::signs ? zeros(node_) : first_weights_,
                            zeroed_slots(node_, slots), 0, replicas().first_threshold};
  now_ = {{.weights = replicas().travels == Travels::gossip ? own_.vector : first_weights_, .slots = own_.slots},
          own_.updates};
  take_gifts(outset);
}

void Lane::take_gifts(const Outset& outset) {
  if (replicas().travels == Travels::gossip) weight_ = outset.share;
  for (const auto& [giver, share] : outset.gifts) {
    const Floats before = std::exchange(now_.state.weights, node_.pool.take(node_.checked.size));
    weight_ += share;
    add_change(before.data(), static_cast<float>(share / weight_), from_->gifts.at(giver).vector.data(), before.data(),
               now_.state.weights.span());
  }
}

void Lane::take_step(Computed computed) {
  const LocalRound& round = from_->round;
  const Assignment work = assignment(turn_++);
  const Rates rates = node_.checked.rates(
      round.step.hyperparameters, {round.updates + (work.step - 1 - round.steps.begin), work.epoch, round.total_steps});
  LegStep taken = step_alone(node_, std::move(computed),
                             {.work = work,
                              .update_count = now_.updates + 1,
                              .lr = rates.lr,
                              .weight_decay = rates.weight_decay,
                              .hyperparameters = round.step.hyperparameters,
                              .wants_norms = round.step.wants_norms},
                             now_);
  if (!taken.fault) {
    // Shares total about 1, so that the mean cannot overflow where the replicas have not.
    if (replicas().travels == Travels::mean)
      weight_ += taken.training.weight / static_cast<double>(node_.checked.job.batch * round.steps.size());
    statistics_ = std::move(taken.training.sums);
  }
  taken.training = taken.training.without_sums();
  outcome_.steps[work.step] = std::move(taken);
}

void Lane::end_replica() {
  if (takes_mean(node_.checked, from_->round)) push_and_merge(outcome_.terms, share_of_mean(), replicas().count);
  if (replicas().travels == Travels::gossip) own_.vector = now_.state.weights;
  if (replicas().travels == Travels::signs) share_signs();
  if (replicas().keep_states())
    outcome_.states[replica()] = {own_.vector, now_.state.slots, now_.updates, own_.threshold};
}

// Weights go as their change, which is exact for those that stay, and slots whole, which keeps their signs.
Term Lane::share_of_mean() const {
  const std::size_t size = node_.checked.size;
  const auto share = static_cast<float>(weight_);
  const Term term{.portions = {replica(), replica() + 1},
                  .gradient = node_.pool.take(node_.checked.buckets[0].size()),
                  .training = {.weight = share}};
  std::ranges::transform(now_.state.weights.span(), first_weights_.span(), term.gradient.data(),
                         [share](float now, float first) { return share * (now - first); });
  for (std::size_t slot = 0; slot < replicas().averaged_slots; ++slot) {
    std::ranges::transform(now_.state.slots[slot].span(), term.gradient.data() + ((slot + 1) * size),
                           [share](float value) { return share * value; });
  }
  return term;
}

void Lane::share_signs() {
  SharedSigns& shared = outcome_.signs.emplace_back(SharedSigns{from_->round.step.round, replica()});
  if (now_.updates == own_.updates) return;
  const Floats before = std::exchange(own_.vector, node_.pool.take(node_.checked.size));
  add_change(before.data(), 1, now_.state.weights.data(), first_weights_.data(), own_.vector.span());
  std::size_t trained = node_.checked.size;
  for (const Block& block : node_.checked.blocks) {
    if ((*node_.checked.tensors)[block.tensor].trained) continue;
    std::ranges::fill(block.range.of(own_.vector.span()), 0.0F);
    trained -= block.range.size();
  }
  shared.signs = take_signs(own_.vector.span(), trained, own_.threshold, now_.updates);
  shared.statistics = std::move(statistics_);
}

}  // namespace troupe
