#include "storage/pedigree.hpp"

#include <algorithm>

namespace troupe {

std::vector<Stretch> Pedigree::lineage(Spot spot, std::size_t most) const {
  std::vector<Stretch> stretches;
  for (; spot.branch != 0 && stretches.size() < most; spot = branches.at(spot.branch).parent)
    stretches.push_back(branches.at(spot.branch).stretch);
  std::ranges::reverse(stretches);
  return stretches;
}

void Pedigree::prune() {
  std::map<std::uint64_t, Branch> kept;
  const auto keep = [&](Spot spot) {
    while (auto branch = branches.extract(spot.branch)) spot = kept.insert(std::move(branch)).position->second.parent;
  };
  for (const Entrant& member : members) keep(member.at);
  if (leader) keep(leader->at);
  keep(best);
  branches = std::move(kept);
}

}  // namespace troupe
