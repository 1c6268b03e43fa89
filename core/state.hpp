#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/floats.hpp"
#include "core/ranking.hpp"
#include "troupe/metric.hpp"

namespace troupe {

/// The tensors of a run after some step. No step writes a buffer that someone else holds, so holding these is taking
/// a snapshot.
struct ModelState {
  std::uint64_t step = 0;
  Floats weights{};
  /// The optimizer's vectors, each laid out like the weights.
  std::vector<Floats> slots{};
  /// The weights that a listener kept, if any.
  Floats best{};
  std::uint64_t best_step = 0;
  /// In a population, whose weights and best weights these are, since members may differ in their shapes. A checkpoint
  /// has them in its progress.
  std::optional<std::uint32_t> member{};
  std::optional<std::uint32_t> best_member{};

  void keep_as_best() {
    best = weights;
    best_step = step;
    best_member = member;
  }

  /// See Floats.
  [[nodiscard]] ModelState on_host() const {
    return with_each([](const Floats& vector) { return vector.on_host(); });
  }

  template <class Change>
  [[nodiscard]] ModelState with_each(Change change) const {
    ModelState changed{step, change(weights), {}, change(best), best_step, member, best_member};
    for (const Floats& slot : slots) changed.slots.push_back(change(slot));
    return changed;
  }

  void serialize(auto& archive) { archive(step, weights, slots, best, best_step); }
};

/// The state of something that takes optimizer steps by itself: a replica, a member of a population, or a trainer.
struct LocalState {
  ModelState state{};
  /// Without skipped steps.
  std::uint64_t updates = 0;

  void serialize(auto& archive) { archive(state, updates); }
};

/// A loss and other sums over some samples.
struct LossSums {
  std::uint64_t samples = 0;
  double weight = 0;
  double loss = 0;
  /// The model's statistics when training, and the metrics' sums when scoring.
  std::vector<double> sums{};
  Records records{};
  std::map<std::string, double> policy_weights{};
  /// The first that a member of a population threw.
  std::string exception{};
  /// Of the metrics that need ranks, by name.
  std::map<std::string, Ranking> rankings{};

  LossSums& operator+=(const LossSums& other) {
    samples += other.samples;
    weight += other.weight;
    loss += other.loss;
    if (sums.size() < other.sums.size()) sums.resize(other.sums.size());
    for (std::size_t i = 0; i < other.sums.size(); ++i) sums[i] += other.sums[i];
    for (const auto& [name, summary] : other.records) records[name].add(summary);
    for (const auto& [name, more] : other.policy_weights) policy_weights[name] += more;
    if (exception.empty()) exception = other.exception;
    for (const auto& [name, more] : other.rankings) rankings[name].add(more);
    return *this;
  }
  /// What listeners hear of.
  [[nodiscard]] LossSums without_sums() const { return {samples, weight, loss, {}, records, policy_weights}; }
  [[nodiscard]] bool has_finite_loss() const { return std::isfinite(loss) && std::isfinite(weight); }
  [[nodiscard]] double mean_loss() const { return loss / weight; }

  /// The top bit of the count says that rankings follow. The sums in checkpoints of format 1 have none.
  void serialize(auto& archive) {
    constexpr std::uint64_t has_rankings = std::uint64_t{1} << 63U;
    std::uint64_t count = samples | (rankings.empty() ? 0 : has_rankings);
    archive(count, weight, loss, sums, records, policy_weights, exception);
    if ((count & has_rankings) != 0) archive(rankings);
    if constexpr (requires { archive.at_end(); }) samples = count & ~has_rankings;
  }
};

}  // namespace troupe
