#include <algorithm>
#include <cmath>
#include <numeric>

#include "actors/compute/optimizer_step.hpp"
#include "actors/compute/rollout_update.hpp"
#include "core/tile_pool.hpp"
#include "core/vector_math.hpp"

namespace troupe {

HostUpdate::HostUpdate(const Node& node, UpdateSettings settings, Averaged gradient, ModelState before)
    : PendingUpdate(node, std::move(settings), std::move(gradient), std::move(before)),
      rule_(node.checked.rule_with(settings_.hyperparameters)),
      scale_(formula::mean_scale(gradient_.training.weight)),
      policy_scales_(node.checked.policy_scales(gradient_.training)),
      squares_(needs_norms() ? node.checked.blocks.size() : 0) {
  make_room([&] { return node.pool.take(node.checked.size); });
  finite_ = gradient_.training.has_finite_loss();
}

template <class Visit>
void HostUpdate::for_each_block(Range range, Visit visit) const {
  const std::vector<Block>& blocks = node_.checked.blocks;
  Floats scratch = node_.pool.take(largest_block);
  auto block = std::ranges::lower_bound(blocks, range.begin, {}, [](const Block& each) { return each.range.begin; });
  for (; block != blocks.end() && block->range.begin < range.end; ++block) {
    if (scratch.size() < block->range.size()) scratch = node_.pool.take(block->range.size());
    visit(static_cast<std::size_t>(block - blocks.begin()), *block, scratch.span().first(block->range.size()));
  }
}

MeanGradient HostUpdate::addends(Range range, std::span<float> scratch) const {
  for (const Segment& segment : gradient_.segments) {
    if (range.begin < segment.range.begin || range.end > segment.range.end || segment.terms.size() > 2 ||
        segment.terms[0].rounding != Compression::none)
      continue;
    const auto part = [&](const PartialSum& term) {
      return term.gradient.data() + (range.begin - segment.range.begin);
    };
    return {part(segment.terms[0]), segment.terms.size() == 2 ? part(segment.terms[1]) : nullptr, range.size()};
  }
  sum(range, scratch);
  return {scratch.data(), nullptr, range.size()};
}

void HostUpdate::measure(Range range) {
  for_each_block(range, [&](std::size_t index, const Block& block, std::span<float> gradient) {
    if (!(*node_.checked.tensors)[block.tensor].trained) return;
    sum(block.range, gradient);
    squares_[index] = sum_of_squares(gradient) * std::pow(scale_of(policy_scales_, block.tensor), 2);
  });
}

void HostUpdate::finish_measuring() {
  note_norms(squares_);
  const double total = std::accumulate(squares_.begin(), squares_.end(), 0.0);
  scale_ = formula::clipped_scale(scale_, total, node_.checked.job.clip.norm);
}

void HostUpdate::apply(Range range) {
  const OptimizerStep step{node_.checked, *rule_, settings_.rates, scale_, policy_scales_, before_, after_};
  for_each_block(range, [&](std::size_t, const Block& block, std::span<float> scratch) {
    if (!finite_) return;
    const MeanGradient sum = step.moves(block.tensor) ? addends(block.range, scratch) : MeanGradient();
    if (!step.apply(block.tensor, block.range, sum)) finite_ = false;
  });
}

void HostUpdate::update_untrained_state() {
  node_.checked.model->update_state(after_.weights.span(), gradient_.training.sums);
  finite_ = all_finite(after_.weights.span());
}

std::optional<UpdateTask> HostUpdate::next_task(const std::stop_token& /*stop*/) {
  if (next_ == Next::measure) {
    next_ = Next::apply;
    if (needs_norms()) return UpdateTask{.on_parts = [this](Range range) { measure(range); }};
  }
  if (next_ == Next::apply) {
    next_ = Next::untrained_state;
    if (needs_norms()) finish_measuring();
    return UpdateTask{.on_parts = [this](Range range) { apply(range); }};
  }
  const bool has_state = node_.checked.spec.statistics > 0 && !gradient_.training.sums.empty();
  if (std::exchange(next_, Next::nothing) == Next::nothing || !finite_ || !has_state) return std::nullopt;
  return UpdateTask{.on_one_thread = [this] { update_untrained_state(); }};
}

void HostUpdate::complete() {
  constexpr std::size_t floats_in_a_tile = 8 * largest_block;
  const Range all{0, node_.checked.size};
  const std::size_t tiles = (all.size() / floats_in_a_tile) + 1;
  // A host's own rule is called only on the thread that was given the step.
  const std::size_t parts = rule_->needs_whole_tensors() ? 1 : tiles;
  while (const std::optional<UpdateTask> task = next_task({})) {
    if (task->on_one_thread) task->on_one_thread();
    if (task->on_parts) for_each_tile(parts, [&](std::size_t part) { task->on_parts(all.part(part, parts)); });
  }
}

void download(const Node& node, Computed& computed) {
  for (PartialSum& term : computed.terms) node.device->download(node, computed.local_trainer, term);
}

LocalStep step_alone(const Node& node, Computed computed, const UpdateSettings& settings, LocalState& state,
                     const std::stop_token& stop) {
  download(node, computed);
  const PartialSum whole = computed.terms.at(0);
  Averaged sum{.segments = {{{0, node.checked.size}, {whole}}},
               .training = whole.training,
               .parts = {std::move(computed)},
               .experience = whole.experience};
  const auto conclude = [&](const PendingUpdate& update) -> LocalStep {
    if (!update.is_finite()) return {whole.training, settings.rates.lr, update.blame(), update.norms()};
    state = {update.after(), state.updates + 1};
    return {update.gradient().training, settings.rates.lr, std::nullopt, update.norms()};
  };
  if (node.checked.plays_rollouts()) {
    RolloutUpdate update(node, settings, std::move(sum), state.state);
    update.adopt(update.learn(stop));
    return conclude(update);
  }
  HostUpdate update(node, settings, std::move(sum), state.state);
  update.complete();
  return conclude(update);
}

}  // namespace troupe
