#include "models/ppo/self_play.hpp"

#include <cmath>

namespace troupe::rl {

std::size_t draw_opponent(const PolicyProgress& progress, Random& random) {
  const std::uint64_t quarter = random.below(4);
  if (quarter >= 2) return random.below(progress.snapshots.size());
  return quarter == 0 ? 0 : progress.snapshots.size() - 1;
}

void rate(PolicyProgress& progress, const Game& game) {
  // Far less than in chess, since a step has many games.
  constexpr double most_change = 4;
  double& other = progress.snapshots.at(game.opponent).rating;
  const double change = most_change * (game.score - (1 / (1 + std::pow(10, (other - progress.rating) / 400))));
  progress.rating += change;
  if (game.opponent > 0) other -= change;
}

void take_snapshot(PolicyProgress& progress, const SelfPlay& options, std::uint64_t step,
                   std::span<const float> weights) {
  std::vector<PastPolicy>& snapshots = progress.snapshots;
  if (step < snapshots.back().step + options.every) return;
  snapshots.push_back({step, progress.rating, {weights.begin(), weights.end()}});
  if (snapshots.size() <= options.snapshots + 1) return;
  // The one whose neighbours are closest goes, so that the rest span the whole run.
  const auto gap_around = [&](std::size_t i) { return snapshots[i + 1].step - snapshots[i - 1].step; };
  std::size_t spare = 1;
  for (std::size_t i = 2; i + 1 < snapshots.size(); ++i) spare = gap_around(i) < gap_around(spare) ? i : spare;
  snapshots.erase(snapshots.begin() + static_cast<std::ptrdiff_t>(spare));
}

}  // namespace troupe::rl
