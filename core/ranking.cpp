#include "core/ranking.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace troupe {
namespace {

constexpr std::size_t most_outputs = std::size_t{1} << 18U;
constexpr double largest_share_of_a_group = 0x1p-14;

/// Makes one of each run of neighbours for which `belongs(first, last, negative, positive)` holds, given their weights.
template <class Belongs>
std::vector<RankedOutput> joined(const std::vector<RankedOutput>& sorted, Belongs belongs) {
  std::vector<RankedOutput> groups;
  for (std::size_t begin = 0, end = 0; begin < sorted.size(); begin = end) {
    double negative = 0;
    double positive = 0;
    for (; end < sorted.size(); ++end) {
      const RankedOutput& next = sorted[end];
      if (end > begin && !belongs(sorted[begin], next, negative + next.negative, positive + next.positive)) break;
      negative += next.negative;
      positive += next.positive;
    }
    groups.push_back({sorted[(begin + end) / 2].output, static_cast<float>(negative), static_cast<float>(positive)});
  }
  return groups;
}

}  // namespace

void Ranking::add(const Ranking& other) {
  outputs_.insert(outputs_.end(), other.outputs_.begin(), other.outputs_.end());
  // The slack keeps a stream of small additions from sorting each time.
  if (outputs_.size() <= 2 * most_outputs) return;
  outputs_ = sorted();
  if (outputs_.size() <= most_outputs) return;
  double most_negative = 0;
  double most_positive = 0;
  for (const RankedOutput& each : outputs_) {
    most_negative += each.negative * largest_share_of_a_group;
    most_positive += each.positive * largest_share_of_a_group;
  }
  outputs_ = joined(outputs_, [&](const RankedOutput&, const RankedOutput&, double negative, double positive) {
    return !(negative > most_negative) && !(positive > most_positive);
  });
}

std::vector<RankedOutput> Ranking::sorted() const {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  // A NaN has no place in the order, and spoils the score.
  if (std::ranges::any_of(outputs_, [](const RankedOutput& each) { return std::isnan(each.output); }))
    return {{nan, nan, nan}};
  std::vector<RankedOutput> all = outputs_;
  std::ranges::stable_sort(all, {}, &RankedOutput::output);
  return joined(all, [](const RankedOutput& first, const RankedOutput& last, double, double) {
    return first.output == last.output;
  });
}

}  // namespace troupe
