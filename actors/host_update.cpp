#include <algorithm>
#include <cmath>
#include <numeric>

#include "actors/update.hpp"
#include "core/tile_pool.hpp"
#include "core/vector_math.hpp"

namespace troupe {

HostUpdate::HostUpdate(const Node& node, Step step, Averaged gradient, ModelState before)
    : PendingUpdate(node, std::move(step), std::move(gradient), std::move(before)),
      rule_(node.checked.rule_with(step_.hyperparameters)),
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
    const auto part = [&](const Term& term) { return term.gradient.data() + (range.begin - segment.range.begin); };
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
  const CheckedJob& checked = node_.checked;
  std::vector<Change> slots(before_.slots.size());
  for_each_block(range, [&](std::size_t, const Block& block, std::span<float> scratch) {
    if (!finite_) return;
    const auto change = [&](const Floats& from, const Floats& to) {
      return Change{from.data() + block.range.begin, to.data() + block.range.begin};
    };
    const Change weights = change(before_.weights, after_.weights);
    std::ranges::transform(before_.slots, after_.slots, slots.begin(), change);
    const Tensor& tensor = (*checked.tensors)[block.tensor];
    if (!tensor.trained || scale_of(policy_scales_, block.tensor) == 0) {
      std::copy_n(weights.before, block.range.size(), weights.after);
      for (const Change& slot : slots) std::copy_n(slot.before, block.range.size(), slot.after);
      return;
    }
    MeanGradient gradient = addends(block.range, scratch);
    gradient.scale = static_cast<float>(scale_ * scale_of(policy_scales_, block.tensor));
    if (checked.job.clip.value > 0) gradient.bound = static_cast<float>(checked.job.clip.value);
    const ParameterGroup& group = checked.groups[checked.group_of[block.tensor]];
    const double decay = group.weight_decay.value_or(step_.weight_decay);
    if (!rule_->apply({tensor, gradient, weights, slots, step_.lr * group.lr_scale, decay, step_.update_count}))
      finite_ = false;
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
  const bool has_state = node_.checked.spec.statistics > 0 && !node_.checked.evolution;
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
  for (Term& term : computed.terms) node.device->download(node, computed.local_trainer, term);
}

LegStep step_alone(const Node& node, Computed computed, const Step& step, MemberState& state) {
  download(node, computed);
  const Term whole = computed.terms.at(0);
  HostUpdate update(
      node, step,
      {.segments = {{{0, node.checked.size}, {whole}}}, .training = whole.training, .parts = {std::move(computed)}},
      state.state);
  update.complete();
  if (!update.is_finite()) return {whole.training, step.lr, update.blame(), update.norms()};
  state = {update.after(), state.updates + 1};
  return {whole.training, step.lr, std::nullopt, update.norms()};
}

}  // namespace troupe
