#include "actors/topologies/population/evolution.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "core/check.hpp"
#include "core/seeds.hpp"
#include "core/tile_pool.hpp"
#include "models/population/noise.hpp"

namespace troupe {
namespace {

constexpr double unfit = std::numeric_limits<double>::lowest();

Random noise_of(const CheckedJob& checked, std::uint64_t step, std::uint64_t pair) {
  return random_for(checked.job.seed, Draw::noise).fork(pair).fork(step);
}

/// From -0.5 for the least to 0.5 for the greatest. Equals share their mean.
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

class EvolutionStrategies final : public GradientEstimator {
 public:
  explicit EvolutionStrategies(CheckedPopulation population) : population_(std::move(population)) {}

  [[nodiscard]] std::uint64_t variants() const override { return population_.members; }

  [[nodiscard]] Floats variant(const Node& node, const Floats& weights, std::uint64_t step,
                               std::uint64_t member) const override {
    const CheckedJob& checked = node.checked;
    const Floats own = node.pool.take(checked.size);
    std::ranges::copy(weights.on_host().span(), own.data());
    add_noise(*checked.tensors, {0, checked.size}, noise_of(checked, step, member / 2),
              static_cast<float>(member % 2 == 0 ? deviation_ : -deviation_), own.span());
    return node.device->take(own);
  }

  /// A member without a finite score counts for nothing else.
  [[nodiscard]] LossSums as_fitness(const CheckedJob& checked, LossSums scored, std::uint64_t member) const override {
    Evaluation evaluation;
    evaluation.train_loss = scored.mean_loss();
    evaluation.records = checked.all_records(scored.records);
    const double score = evaluation[population_.metric];
    const bool is_fit = std::isfinite(score) && scored.has_finite_loss();
    if (!is_fit) scored = {.exception = std::move(scored.exception)};
    scored.sums.assign(member + 1, 0);
    scored.sums[member] = population_.higher_is_better ? score : -score;
    if (!is_fit) scored.sums[member] = unfit;
    return scored;
  }

  void estimate(const Node& node, std::uint64_t step, Averaged& scores) const override {
    constexpr std::size_t floats_in_a_tile = 16384;
    const CheckedJob& checked = node.checked;
    const std::vector<double> fitness = std::exchange(scores.training.sums, {});
    require(fitness.size() == population_.members, "a node sent the wrong number of scores");
    if (std::ranges::max(fitness) == unfit) scores.training.loss = std::numeric_limits<double>::quiet_NaN();
    const std::vector<double> ranks = centred_ranks(fitness);
    const Floats sum = node.pool.take(checked.size);
    // The update takes it for a sum over the batch, and goes downhill.
    const double scale = -scores.training.weight / (static_cast<double>(ranks.size()) * deviation_);
    const std::size_t tiles = (checked.size / floats_in_a_tile) + 1;
    for_each_tile(tiles, [&](std::size_t tile) {
      const Range range = Range{0, checked.size}.part(tile, tiles);
      std::ranges::fill(range.of(sum.span()), 0.0F);
      for (std::size_t pair = 0; pair < ranks.size() / 2; ++pair) {
        const double lead = ranks[2 * pair] - ranks[(2 * pair) + 1];
        if (lead != 0)
          add_noise(*checked.tensors, range, noise_of(checked, step, pair), static_cast<float>(scale * lead),
                    sum.span());
      }
    });
    scores.segments = {{{0, checked.size}, {PartialSum{.gradient = sum}}}};
  }

 private:
  CheckedPopulation population_;
  double deviation_ = std::get<Evolution>(population_.strategy).deviation;
};

}  // namespace

std::shared_ptr<const GradientEstimator> evolution_strategies(const CheckedPopulation& population) {
  return std::make_shared<EvolutionStrategies>(population);
}

}  // namespace troupe
