#include "actors/compute/optimizer_step.hpp"

#include <algorithm>

namespace troupe {

bool OptimizerStep::moves(std::size_t tensor) const {
  return (*checked.tensors)[tensor].trained && scale_of(policy_scales, tensor) != 0;
}

bool OptimizerStep::apply(std::size_t tensor, Range range, MeanGradient sum) const {
  const auto change = [&](const Floats& from, const Floats& to) {
    return Change{from.data() + range.begin, to.data() + range.begin};
  };
  const Change weights = change(before.weights, after.weights);
  std::vector<Change> slots(before.slots.size());
  std::ranges::transform(before.slots, after.slots, slots.begin(), change);
  if (!moves(tensor)) {
    std::copy_n(weights.before, range.size(), weights.after);
    for (const Change& slot : slots) {
      if (slot.before != slot.after) std::copy_n(slot.before, range.size(), slot.after);
    }
    return true;
  }
  const ParameterGroup& group = checked.groups[checked.group_of[tensor]];
  return rule.apply({(*checked.tensors)[tensor], clipped_mean(checked, sum, scale * scale_of(policy_scales, tensor)),
                     weights, slots, rates.lr * group.lr_scale, group.weight_decay.value_or(rates.weight_decay),
                     rates.count});
}

MeanGradient clipped_mean(const CheckedJob& checked, MeanGradient sum, double scale) {
  sum.scale = static_cast<float>(scale);
  if (checked.job.clip.value > 0) sum.bound = static_cast<float>(checked.job.clip.value);
  return sum;
}

}  // namespace troupe
