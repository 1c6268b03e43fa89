#include "storage/graphs/adjacency.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <utility>

#include "core/check.hpp"
#include "core/hash.hpp"

namespace troupe {

Adjacency::Adjacency(std::vector<Edge> edges, bool directed, std::uint64_t first_node)
    : is_directed_(directed), first_node_(first_node) {
  require(!edges.empty(), "the graph has no edges");
  for (std::size_t i = 0, given = edges.size(); i < given; ++i) {
    const Edge edge = edges[i];
    require(edge.weight > 0 && std::isfinite(edge.weight), "an edge's weight must be above 0, not {}", edge.weight);
    keys_.insert(keys_.end(), {edge.from, edge.to});
    if (!directed && edge.from != edge.to) edges.push_back({edge.to, edge.from, edge.weight});
  }
  std::ranges::sort(keys_);
  keys_.erase(std::ranges::unique(keys_).begin(), keys_.end());
  keys_.shrink_to_fit();
  require(keys_.size() < std::numeric_limits<std::uint32_t>::max(), "a graph can have at most 4 billion nodes");

  std::ranges::sort(edges, {}, [](const Edge& edge) { return std::tie(edge.from, edge.to, edge.weight); });
  const bool is_weighted = std::ranges::any_of(edges, [](const Edge& edge) { return edge.weight != 1; });
  for (const std::uint64_t key : keys_) {
    firsts_.push_back(targets_.size());
    double total = 0;
    for (std::size_t i = targets_.size(); i < edges.size() && edges[i].from == key; ++i) {
      targets_.push_back(number_of(edges[i].to).value());
      if (is_weighted) totals_.push_back(total += edges[i].weight);
    }
  }
  firsts_.push_back(targets_.size());
}

std::optional<std::uint32_t> Adjacency::number_of(std::uint64_t key) const {
  const auto found = std::ranges::lower_bound(keys_, key);
  if (found == keys_.end() || *found != key) return std::nullopt;
  return static_cast<std::uint32_t>(found - keys_.begin());
}

std::uint64_t Adjacency::fingerprint() const {
  return Hash().add(keys_).add(firsts_).add(targets_).add(totals_).value();
}

std::uint32_t Adjacency::draw_neighbour(std::uint32_t node, Random& random) const {
  const std::span<const std::uint32_t> all = neighbours(node);
  return all[totals_.empty() ? random.below(all.size())
                             : draw_from(std::span(totals_).subspan(firsts_[node], all.size()), random)];
}

std::vector<double> Adjacency::degrees() const {
  std::vector<double> degrees(keys_.size());
  for (std::size_t node = 0; node < keys_.size(); ++node) {
    double before = 0;
    for (std::size_t i = firsts_[node]; i < firsts_[node + 1]; ++i)
      degrees[targets_[i]] += totals_.empty() ? 1 : totals_[i] - std::exchange(before, totals_[i]);
  }
  return degrees;
}

std::size_t draw_from(std::span<const double> totals, Random& random) {
  const double point = static_cast<double>(random() >> 11U) * 0x1p-53 * totals.back();
  return static_cast<std::size_t>(std::upper_bound(totals.begin(), totals.end() - 1, point) - totals.begin());
}

Graph::Graph(std::vector<Edge> edges, bool directed)
    : adjacency_(std::make_shared<const Adjacency>(std::move(edges), directed)) {}

}  // namespace troupe
