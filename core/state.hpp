#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include "core/floats.hpp"

namespace troupe {

/// The tensors of a run after some step. A step makes new buffers, so holding these is taking a snapshot.
struct ModelState {
  std::uint64_t step = 0;
  Floats weights{};
  /// The optimizer's vectors, each laid out like the weights.
  std::vector<Floats> slots{};
  /// The weights that a listener kept, if any.
  Floats best{};
  std::uint64_t best_step = 0;

  /// See Floats.
  [[nodiscard]] ModelState on_host() const {
    return with_each([](const Floats& vector) { return vector.on_host(); });
  }
  [[nodiscard]] ModelState mirrored(std::size_t cards) const {
    return with_each([&](const Floats& vector) { return vector.mirrored(cards); });
  }

  template <class Change>
  [[nodiscard]] ModelState with_each(Change change) const {
    ModelState changed{step, change(weights), {}, change(best), best_step};
    for (const Floats& slot : slots) changed.slots.push_back(change(slot));
    return changed;
  }

  void serialize(auto& archive) { archive(step, weights, slots, best, best_step); }
};

/// A loss and other sums over some samples.
struct Tally {
  std::uint64_t samples = 0;
  double weight = 0;
  double loss = 0;
  /// The model's statistics when training, and the metrics' sums when scoring.
  std::vector<double> sums{};

  Tally& operator+=(const Tally& other) {
    samples += other.samples;
    weight += other.weight;
    loss += other.loss;
    if (sums.size() < other.sums.size()) sums.resize(other.sums.size());
    for (std::size_t i = 0; i < other.sums.size(); ++i) sums[i] += other.sums[i];
    return *this;
  }
  [[nodiscard]] bool has_finite_loss() const { return std::isfinite(loss) && std::isfinite(weight); }
  [[nodiscard]] double mean_loss() const { return loss / weight; }

  void serialize(auto& archive) { archive(samples, weight, loss, sums); }
};

}  // namespace troupe
