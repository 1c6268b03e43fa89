#include "actors/population/evolution.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/check.hpp"
#include "core/seeds.hpp"
#include "models/population/noise.hpp"

namespace troupe {
namespace {

constexpr double unfit = std::numeric_limits<double>::lowest();

Random noise_of(const CheckedJob& checked, std::uint64_t step, std::uint64_t pair) {
  return random_for(checked.job.seed, Draw::noise).fork(pair).fork(step);
}

double deviation_of(const CheckedJob& checked) {
  return std::get<Evolution>(checked.evolution.value().strategy).deviation;
}

}  // namespace

Floats perturbed(const Node& node, const Floats& weights, std::uint64_t step, std::uint64_t member) {
  const CheckedJob& checked = node.checked;
  const Floats own = node.pool.take(checked.size);
  std::ranges::copy(weights.on_host().span(), own.data());
  add_noise(*checked.tensors, {0, checked.size}, noise_of(checked, step, member / 2),
            static_cast<float>(member % 2 == 0 ? deviation_of(checked) : -deviation_of(checked)), own.span());
  return node.device->take(own);
}

Tally as_fitness(const CheckedJob& checked, Tally scored, std::uint64_t member) {
  const CheckedPopulation& evolution = checked.evolution.value();
  Evaluation evaluation;
  evaluation.train_loss = scored.mean_loss();
  evaluation.records = checked.all_records(scored.records);
  const double score = evaluation[evolution.metric];
  const bool is_fit = std::isfinite(score) && scored.has_finite_loss();
  if (!is_fit) scored = {.exception = std::move(scored.exception)};
  scored.sums.assign(member + 1, 0);
  scored.sums[member] = evolution.higher_is_better ? score : -score;
  if (!is_fit) scored.sums[member] = unfit;
  return scored;
}

std::vector<double> centred_ranks(std::span<const double> fitness) {
  std::vector<double> sorted(fitness.begin(), fitness.end());
  std::ranges::sort(sorted);
  std::vector<double> ranks;
  for (const double own : fitness) {
    const auto [first, end] = std::ranges::equal_range(sorted, own);
    const auto twice = static_cast<double>((first - sorted.begin()) + (end - sorted.begin()) - 1);
    ranks.push_back((twice / 2 / static_cast<double>(sorted.size() - 1)) - 0.5);
  }
  return ranks;
}

GradientEstimate::GradientEstimate(const Node& node, std::uint64_t step, Averaged scores)
    : node_(node), step_(step), averaged_(std::move(scores)) {
  Tally& training = averaged_.training;
  require(training.sums.size() == node.checked.evolution.value().members, "a node sent the wrong number of scores");
  ranks_ = centred_ranks(training.sums);
  if (std::ranges::max(training.sums) == unfit) training.loss = std::numeric_limits<double>::quiet_NaN();
  averaged_.segments = {{{0, node.checked.size}, {Term{.gradient = node.pool.take(node.checked.size)}}}};
}

std::optional<Stop> GradientEstimate::failure() const {
  const Tally& training = averaged_.training;
  if (training.has_finite_loss() || training.exception.empty()) return std::nullopt;
  return Stop{StopReason::failed, fmt::format("every member failed in step {}: {}", step_, training.exception),
              "every member", step_};
}

void GradientEstimate::compute(Range range) const {
  const CheckedJob& checked = node_.checked;
  const std::span<float> sum = averaged_.segments[0].terms[0].gradient.span();
  std::ranges::fill(range.of(sum), 0.0F);
  // The update takes it for a sum over the batch, and goes downhill.
  const double scale = -averaged_.training.weight / (static_cast<double>(ranks_.size()) * deviation_of(checked));
  for (std::size_t pair = 0; pair < ranks_.size() / 2; ++pair) {
    const double lead = ranks_[2 * pair] - ranks_[(2 * pair) + 1];
    if (lead != 0)
      add_noise(*checked.tensors, range, noise_of(checked, step_, pair), static_cast<float>(scale * lead), sum);
  }
}

}  // namespace troupe
