#include "actors/topologies/population/lineage_tree.hpp"

#include <algorithm>

namespace troupe {

std::vector<Stretch> LineageTree::lineage(StateId id, std::size_t most) const {
  std::vector<Stretch> stretches;
  for (; id.branch != 0 && stretches.size() < most; id = branches.at(id.branch).parent)
    stretches.push_back(branches.at(id.branch).stretch);
  std::ranges::reverse(stretches);
  return stretches;
}

void LineageTree::prune() {
  std::map<std::uint64_t, Branch> kept;
  const auto keep = [&](StateId id) {
    while (auto branch = branches.extract(id.branch)) id = kept.insert(std::move(branch)).position->second.parent;
  };
  for (const MemberRecord& member : members) keep(member.at);
  if (leader) keep(leader->at);
  keep(best);
  branches = std::move(kept);
}

}  // namespace troupe
