#include "actors/update.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "actors/tree.hpp"
#include "core/vector_math.hpp"

namespace troupe {
namespace {

constexpr std::size_t block_size = 4096;

bool has_finite_loss(const Tally& tally) { return std::isfinite(tally.loss) && std::isfinite(tally.weight); }

}  // namespace

std::vector<Block> blocks_of(const CheckedJob& checked) {
  std::vector<Block> blocks;
  std::size_t begin = 0;
  for (std::size_t tensor = 0; tensor < checked.tensors->size(); ++tensor) {
    const std::size_t end = begin + element_count((*checked.tensors)[tensor].shape);
    for (; begin < end; begin = blocks.back().range.end) {
      blocks.push_back(
          {tensor, {begin, checked.rule->needs_whole_tensors() ? end : std::min(begin + block_size, end)}});
    }
  }
  return blocks;
}

PendingUpdate::PendingUpdate(const Node& node, std::span<const Block> blocks, Step step, Averaged gradient,
                             ModelState before)
    : node_(node),
      blocks_(blocks),
      step_(std::move(step)),
      gradient_(std::move(gradient)),
      before_(std::move(before)),
      after_(before_),
      scale_(gradient_.training.weight > 0 ? 1 / gradient_.training.weight : 0),
      squares_(needs_norms() ? blocks.size() : 0),
      finite_(has_finite_loss(gradient_.training)) {
  after_.step = step_.work.step;
  after_.weights = node.pool.take(node.checked.size);
  for (Floats& slot : after_.slots) slot = node.pool.take(node.checked.size);
}

bool PendingUpdate::needs_norms() const { return step_.wants_norms || node_.checked.job.clip.norm > 0; }

template <class Visit>
void PendingUpdate::for_each_block(Range range, Visit visit) const {
  Floats scratch = node_.pool.take(block_size);
  auto block = std::ranges::lower_bound(blocks_, range.begin, {}, [](const Block& each) { return each.range.begin; });
  for (; block != blocks_.end() && block->range.begin < range.end; ++block) {
    if (scratch.size() < block->range.size()) scratch = node_.pool.take(block->range.size());
    visit(static_cast<std::size_t>(block - blocks_.begin()), *block, scratch.span().first(block->range.size()));
  }
}

void PendingUpdate::sum(Range range, std::span<float> into) const {
  for (const Segment& segment : gradient_.segments) {
    const std::size_t begin = std::max(range.begin, segment.range.begin);
    const std::size_t end = std::min(range.end, segment.range.end);
    if (begin < end)
      sum_gradients(segment.terms, begin - segment.range.begin, into.subspan(begin - range.begin, end - begin));
  }
}

MeanGradient PendingUpdate::addends(Range range, std::span<float> scratch) const {
  for (const Segment& segment : gradient_.segments) {
    if (range.begin < segment.range.begin || range.end > segment.range.end || segment.terms.size() > 2) continue;
    const auto part = [&](const Term& term) { return term.gradient.data() + (range.begin - segment.range.begin); };
    return {part(segment.terms[0]), segment.terms.size() == 2 ? part(segment.terms[1]) : nullptr, range.size()};
  }
  sum(range, scratch);
  return {scratch.data(), nullptr, range.size()};
}

void PendingUpdate::measure(Range range) {
  for_each_block(range, [&](std::size_t index, const Block& block, std::span<float> gradient) {
    if (!(*node_.checked.tensors)[block.tensor].trained) return;
    sum(block.range, gradient);
    squares_[index] = sum_of_squares(gradient);
  });
}

void PendingUpdate::finish_measuring() {
  double total = 0;
  for (std::size_t index = 0; index < blocks_.size(); ++index) {
    total += squares_[index];
    const Tensor& tensor = (*node_.checked.tensors)[blocks_[index].tensor];
    if (step_.wants_norms && tensor.trained) norms_[tensor.name] += squares_[index];
  }
  for (auto& [name, norm] : norms_) norm = scale_ * std::sqrt(norm);
  // With PyTorch's guard against dividing by zero.
  const double limit = node_.checked.job.clip.norm;
  if (limit > 0) scale_ *= std::min(1.0, limit / ((scale_ * std::sqrt(total)) + 1e-6));
}

void PendingUpdate::apply(Range range) {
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
    if (!tensor.trained) {
      std::copy_n(weights.before, block.range.size(), weights.after);
      for (const Change& slot : slots) std::fill_n(slot.after, block.range.size(), 0.0F);
      return;
    }
    MeanGradient gradient = addends(block.range, scratch);
    gradient.scale = static_cast<float>(scale_);
    if (checked.job.clip.value > 0) gradient.bound = static_cast<float>(checked.job.clip.value);
    const ParameterGroup& group = checked.groups[block.tensor];
    const double decay = group.weight_decay.value_or(step_.weight_decay);
    if (!checked.rule->apply({tensor, gradient, weights, slots, step_.lr * group.lr_scale, decay, step_.update_count}))
      finite_ = false;
  });
}

void PendingUpdate::update_untrained_state() {
  node_.checked.model->update_state(after_.weights.span(), gradient_.training.sums);
  finite_ = all_finite(after_.weights.span());
}

NonFinite PendingUpdate::blame() const {
  NonFinite fault{.actor = "optimizer", .value = "update"};
  std::uint32_t culprit = std::numeric_limits<std::uint32_t>::max();
  for (const Computed& part : gradient_.parts) {
    for (const Term& term : part.terms) {
      const char* value = nullptr;
      if (!std::ranges::all_of(term.training.sums, [](double sum) { return std::isfinite(sum); }))
        value = "untrained state";
      if (!all_finite(term.gradient.span())) value = "gradient";
      if (!has_finite_loss(term.training)) value = "loss";
      if (value == nullptr || part.trainer >= culprit) continue;
      culprit = part.trainer;
      fault = {.actor = fmt::format("trainer {}", culprit), .value = value};
    }
  }
  return fault;
}

}  // namespace troupe
