#include "actors/topologies/parameter_server/placement.hpp"

#include <algorithm>

namespace troupe {

Holders place_shards(Holders held, const std::vector<NodeId>& servers, std::uint32_t copies) {
  const std::size_t wanted = std::min<std::size_t>(copies, servers.size());
  std::map<NodeId, std::size_t> loads;
  for (const NodeId server : servers) loads[server] = 0;
  const auto load = [&](NodeId server) { return loads[server]; };
  const auto has = [](const std::vector<NodeId>& holders, NodeId server) {
    return std::ranges::count(holders, server) > 0;
  };

  for (std::vector<NodeId>& holders : held) {
    std::erase_if(holders, [&](NodeId node) { return !loads.contains(node); });
    holders.resize(std::min(holders.size(), wanted));
    for (const NodeId server : holders) ++loads[server];
  }
  for (std::vector<NodeId>& holders : held) {
    while (holders.size() < wanted) {
      holders.push_back(
          std::ranges::min(servers, {}, [&](NodeId server) { return std::pair(has(holders, server), load(server)); }));
      ++loads[holders.back()];
    }
  }
  while (true) {
    const auto [idlest, busiest] = std::ranges::minmax(servers, {}, load);
    if (load(busiest) < load(idlest) + 2) return held;
    // With more shards than the idlest, the busiest has one that the idlest lacks.
    auto& holders =
        *std::ranges::find_if(held, [&](const auto& each) { return has(each, busiest) && !has(each, idlest); });
    std::ranges::replace(holders, busiest, idlest);
    --loads[busiest];
    ++loads[idlest];
  }
}

}  // namespace troupe
