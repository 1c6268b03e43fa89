#include "actors/local/round_update.hpp"

#include <algorithm>

#include "actors/tree.hpp"
#include "core/vector_math.hpp"

namespace troupe {

RoundUpdate::RoundUpdate(const Node& node, std::shared_ptr<const Beginnings> from)
    : node_(node), replicas_(node.checked.replicas.value()), from_(std::move(from)), after_(from_->common) {
  after_.weights = node.pool.take(node.checked.size);
  for (Floats& slot : after_.slots) slot = node.pool.take(node.checked.size);
}

void RoundUpdate::apply_mean(const Averaged& sum, Range range) {
  const CheckedJob& checked = node_.checked;
  const auto mean_of = [&, total = static_cast<float>(sum.training.weight)](std::size_t vector, Range part,
                                                                            std::span<float> mean) {
    sum_segments(sum.segments, {(vector * checked.size) + part.begin, (vector * checked.size) + part.end}, mean);
    for (float& value : mean) value /= total;
  };
  std::vector<float> change;
  for (const Block& block : checked.blocks) {
    if (block.range.begin < range.begin || block.range.begin >= range.end) continue;
    change.resize(block.range.size());
    mean_of(0, block.range, change);
    step_weights(block, change);
    for (std::size_t slot = 0; slot < replicas_.averaged_slots; ++slot)
      mean_of(slot + 1, block.range, block.range.of(after_.slots[slot].span()));
    const auto is_good = [&](const Floats& vector) { return all_finite(block.range.of(vector.span())); };
    if (!is_good(after_.weights) || !std::ranges::all_of(after_.slots, is_good)) finite_ = false;
  }
}

void RoundUpdate::step_weights(const Block& block, std::span<const float> mean_change) {
  const auto part = [&](const Floats& vector) { return block.range.of(vector.on_host().span()); };
  const std::uint64_t passes = from_->round.earlier_rounds;
  const std::span<const float> before = part(training_weights(node_.checked, from_->common, passes));
  const std::span<float> after = part(replicas_.averages_passes ? after_.slots.back() : after_.weights);
  add(before.data(), mean_change.data(), after);
  if (replicas_.averages_passes) {
    std::ranges::transform(part(from_->common.weights), after, part(after_.weights).begin(),
                           [count = static_cast<float>(passes + 1)](float mean, float latest) {
                             return mean + ((latest - mean) / count);
                           });
  }
  if (!replicas_.outer) return;
  const auto lr = static_cast<float>(replicas_.outer->lr);
  const auto momentum = static_cast<float>(replicas_.outer->momentum);
  const std::span<float> velocity = part(after_.slots.back());
  std::ranges::copy(part(from_->common.slots.back()), velocity.begin());
  if (!(*node_.checked.tensors)[block.tensor].trained) return;
  for (std::size_t i = 0; i < after.size(); ++i) {
    velocity[i] = (momentum * velocity[i]) - mean_change[i];
    after[i] = before[i] - (lr * ((momentum * velocity[i]) - mean_change[i]));
  }
}

void RoundUpdate::apply_signs(const std::map<std::uint32_t, SharedSigns>& shared) {
  const std::span<float> weights = after_.weights.span();
  std::ranges::copy(from_->common.weights.on_host().span(), weights.begin());
  Tally all;
  for (const auto& [replica, each] : shared) {
    each.signs.add_to(weights);
    all += {.sums = each.statistics};
  }
  if (!all.sums.empty()) node_.checked.model->update_state(weights, all.sums);
  finite_ = all_finite(weights);
}

}  // namespace troupe
