#include "actors/compute/update.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "actors/compute/model_runner.hpp"
#include "actors/compute/tree.hpp"

namespace troupe {

PendingUpdate::PendingUpdate(const Node& node, UpdateSettings settings, Averaged gradient, ModelState before)
    : node_(node),
      settings_(std::move(settings)),
      gradient_(std::move(gradient)),
      before_(std::move(before)),
      after_(before_) {
  after_.step = settings_.step;
}

void PendingUpdate::make_room(const std::function<Floats()>& new_vector) {
  after_.weights = new_vector();
  for (Floats& slot : after_.slots) slot = new_vector();
}

ModelState PendingUpdate::release() {
  gradient_.segments.clear();
  gradient_.parts.clear();
  before_ = {};
  return std::exchange(after_, {});
}

bool PendingUpdate::needs_norms() const { return settings_.wants_norms || node_.checked.job.clip.norm > 0; }

void PendingUpdate::sum(Range range, std::span<float> into) const { sum_segments(gradient_.segments, range, into); }

void PendingUpdate::note_norms(std::span<const double> squares) {
  if (!settings_.wants_norms) return;
  for (std::size_t index = 0; index < squares.size(); ++index) {
    const Tensor& tensor = (*node_.checked.tensors)[node_.checked.blocks[index].tensor];
    if (tensor.trained) norms_[tensor.name] += squares[index];
  }
  for (auto& [name, norm] : norms_) norm = formula::mean_scale(gradient_.training.weight) * std::sqrt(norm);
}

NonFinite PendingUpdate::blame() const {
  NonFinite fault{.actor = "optimizer", .value = "update"};
  std::uint32_t culprit = std::numeric_limits<std::uint32_t>::max();
  for (const Computed& part : gradient_.parts) {
    for (const PartialSum& term : part.terms) {
      const char* value = non_finite_part(term);
      if (value == nullptr || part.trainer >= culprit) continue;
      culprit = part.trainer;
      fault = {.actor = fmt::format("trainer {}", culprit), .value = value};
    }
  }
  return fault;
}

}  // namespace troupe
