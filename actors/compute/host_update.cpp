#include <algorithm>
#include <cmath>
#include <numeric>

#include "actors/compute/optimizer_step.hpp"
#include "actors/compute/rollout_update.hpp"
#include "core/tile_pool.hpp"
#include "core/vector_math.hpp"
#include "models/layer_graph.hpp"

namespace troupe {
namespace {

/// Built-in layers blend their statistics into running ones. Nothing is known of a host's `update_state`.
bool keeps_untrained_state_finite(const CheckedJob& checked, std::span<const double> statistics) {
  if (checked.spec.statistics == 0) return true;
  const auto* network = dynamic_cast<const LayerGraph*>(checked.model.get());
  return network != nullptr && !network->has_host_layers() &&
         std::ranges::all_of(statistics, [](double sum) { return std::abs(sum) < 1e30; });
}

}  // namespace

HostUpdate::HostUpdate(const Node& node, UpdateSettings settings, Averaged gradient, ModelState before)
    : PendingUpdate(node, std::move(settings), std::move(gradient), std::move(before)),
      rule_(node.checked.rule_with(settings_.hyperparameters)),
      scale_(formula::mean_scale(gradient_.training.weight)),
      policy_scales_(node.checked.policy_scales(gradient_.training)),
      squares_(needs_norms() ? node.checked.blocks.size() : 0) {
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

void HostUpdate::allow_waiting(const StateBounds& bounds) {
  if (!finite_ || std::holds_alternative<CustomOptimizer>(node_.checked.job.optimizer) ||
      !keeps_untrained_state_finite(node_.checked, gradient_.training.sums))
    return;
  bounds_before_ = bounds;
  largest_gradients_.resize(node_.checked.blocks.size());
  if (bounds.are_loose()) largest_in_state_.resize(node_.checked.blocks.size());
}

void HostUpdate::measure(Range range) {
  for_each_block(range, [&](std::size_t index, const Block& block, std::span<float> scratch) {
    if (!largest_in_state_.empty()) {
      float& largest = largest_in_state_[index] = largest_magnitude(block.range.of(before_.weights.span()));
      for (const Floats& slot : before_.slots)
        largest = std::max(largest, largest_magnitude(block.range.of(slot.span())));
    }
    if (!(*node_.checked.tensors)[block.tensor].trained) return;
    if (needs_norms()) {
      sum(block.range, scratch);
      squares_[index] = sum_of_squares(scratch) * std::pow(scale_of(policy_scales_, block.tensor), 2);
    }
    if (!bounds_before_) return;
    const MeanGradient terms =
        needs_norms() ? MeanGradient{scratch.data(), nullptr, scratch.size()} : addends(block.range, scratch);
    largest_gradients_[index] = largest_magnitude({terms.left, terms.size});
    if (terms.right != nullptr) largest_gradients_[index] += largest_magnitude({terms.right, terms.size});
  });
}

bool HostUpdate::prove_finite() {
  if (!bounds_before_ || largest_gradients_.empty()) return false;
  const StateBounds before =
      largest_in_state_.empty() ? *bounds_before_ : StateBounds::measured(std::ranges::max(largest_in_state_));
  double scale = larger_bound(1, scale_);
  if (!policy_scales_.empty()) scale *= std::max(std::ranges::max(policy_scales_), 1.0);
  // The 1 makes it a bound on the scale too.
  const double gradient = (std::ranges::max(largest_gradients_) + 1.0) * scale;
  const StateBounds after = node_.checked.bounds_after(node_.checked.optimizer_with(settings_.hyperparameters), before,
                                                       gradient, settings_.rates);
  if (after.are_safe()) bounds_ = after.rounded_up();
  return after.are_safe();
}

void HostUpdate::commit() {
  next_ = Next::apply;
  const std::size_t size = node_.checked.size;
  // Each block of the gradient is read before its place is written, and every node has received its part by now.
  const bool has_own_gradient = !gradient_.parts.empty() && gradient_.parts[0].terms.at(0).gradient.size() == size;
  after_.weights = has_own_gradient ? gradient_.parts[0].terms[0].gradient : node_.pool.take(size);
  after_.slots.clear();
  for (const Floats& slot : before_.slots) after_.slots.push_back(slot.is_only_handle() ? slot : node_.pool.take(size));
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
    next_ = Next::decide;
    if (needs_norms() || bounds_before_) return UpdateTask{.on_parts = [this](Range range) { measure(range); }};
  }
  if (next_ == Next::decide) {
    if (needs_norms()) finish_measuring();
    next_ = prove_finite() ? Next::commit : Next::apply;
    if (!awaits_commit()) make_room([&] { return node_.pool.take(node_.checked.size); });
  }
  if (awaits_commit()) return std::nullopt;
  if (next_ == Next::apply) {
    next_ = Next::untrained_state;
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
                     StateBounds* bounds, const std::stop_token& stop) {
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
  if (bounds != nullptr) update.allow_waiting(*bounds);
  update.complete();
  if (update.awaits_commit()) {
    state.state.slots.clear();
    update.commit();
    update.complete();
    if (!update.is_finite()) throw Error(damaged_state);
  }
  if (bounds != nullptr) *bounds = update.bounds();
  return conclude(update);
}

}  // namespace troupe
