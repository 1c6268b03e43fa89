#include "actors/topologies/population/halving.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "actors/job/batches.hpp"
#include "core/check.hpp"

namespace troupe {

Rungs::Rungs(std::uint32_t reduction, bool has_brackets, std::uint64_t first_rung, std::uint64_t steps,
             std::uint32_t members)
    : reduction_(reduction), first_rung_(first_rung) {
  constexpr double most_members = 100'000;
  require(steps > 0 || (members > 0 && !has_brackets), "topology: {} needs the job's steps or epochs",
          has_brackets ? "hyperband" : "halving without a number of members");
  // The last bracket has no rung before the end.
  const std::uint32_t halvings = steps == 0 ? 0 : rungs_up_to(steps - 1);
  require(halvings > 0 || members > 0, "topology.interval is {}, which leaves no rung within the job's {} steps",
          first_rung, steps);
  std::vector<double> sizes;
  for (std::uint32_t left = halvings + 1; left > 0 && (has_brackets || sizes.empty()); --left)
    sizes.push_back(std::ceil(std::pow(reduction, left - 1) * (halvings + 1) / left));
  const double total = std::accumulate(sizes.begin(), sizes.end(), 0.0);
  require(members > 0 || total <= most_members,
          "topology: its {} rungs would need {} members; set topology.members, or a longer interval", halvings, total);
  const double wanted = members > 0 ? members : total;
  for (double so_far = 0; const double size : sizes)
    bracket_ends_.push_back(static_cast<std::uint32_t>(std::round((so_far += size) * wanted / total)));
}

std::string Rungs::description() const {
  if (bracket_ends_.size() == 1) return fmt::format("halving with reduction {}", reduction_);
  return fmt::format("hyperband with reduction {} and {} brackets", reduction_, bracket_ends_.size());
}

std::uint32_t Rungs::rungs_up_to(std::uint64_t step) const {
  std::uint32_t count = 0;
  for (std::uint64_t times = step / first_rung_; times > 0; times /= reduction_) ++count;
  return count;
}

std::uint64_t Rungs::rung_after(std::uint64_t step) const {
  std::uint64_t rung = first_rung_;
  for (std::uint32_t passed = rungs_up_to(step); passed > 0; --passed) rung *= reduction_;
  return rung;
}

std::vector<std::pair<std::uint32_t, Stop>> Rungs::losers(std::span<const Standing> ranked, std::uint64_t step) const {
  // No episode may have ended yet.
  if (ranked.empty() || !std::isfinite(ranked[0].score)) return {};
  std::vector<std::uint64_t> places;
  for (std::uint32_t bracket = 0; bracket < bracket_ends_.size(); ++bracket) {
    places.push_back(bracket_ends_[bracket] - (bracket == 0 ? 0 : bracket_ends_[bracket - 1]));
    for (std::uint32_t rung = bracket; rung < rungs_up_to(step); ++rung)
      places.back() = divide_up(places.back(), reduction_);
  }
  std::vector<std::uint64_t> taken(places.size());
  std::vector<std::pair<std::uint32_t, Stop>> stopped;
  for (const Standing& standing : ranked) {
    const std::size_t bracket = std::ranges::upper_bound(bracket_ends_, standing.member) - bracket_ends_.begin();
    if (standing.stopped || ++taken.at(bracket) <= places[bracket]) continue;
    const std::string among = places.size() == 1 ? "" : fmt::format(" of bracket {}", bracket);
    stopped.emplace_back(standing.member, Stop{.reason = StopReason::early_stopping,
                                               .detail = fmt::format("it was not among the best {}{} after step {}",
                                                                     places[bracket], among, step),
                                               .step = step});
  }
  return stopped;
}

}  // namespace troupe
