#pragma once

#include <optional>
#include <span>
#include <vector>

#include "troupe/graph.hpp"

namespace troupe {

inline constexpr std::uint64_t most_walks = 1U << 20U;
/// Also of a walk's noise.
inline constexpr std::size_t most_nodes_in_a_walk = 4096;
inline constexpr std::size_t largest_fan_out = 1024;

/// A graph whose nodes are numbered in the order of their keys.
class Adjacency {
 public:
  /// `first_node` is the key that the edges' file counts its nodes from.
  Adjacency(std::vector<Edge> edges, bool directed, std::uint64_t first_node = 0);

  [[nodiscard]] bool is_directed() const { return is_directed_; }
  [[nodiscard]] std::uint64_t first_node() const { return first_node_; }
  [[nodiscard]] std::span<const std::uint64_t> keys() const { return keys_; }
  [[nodiscard]] std::optional<std::uint32_t> number_of(std::uint64_t key) const;
  [[nodiscard]] std::uint64_t fingerprint() const;

  [[nodiscard]] std::span<const std::uint32_t> neighbours(std::uint32_t node) const {
    return std::span(targets_).subspan(firsts_[node], firsts_[node + 1] - firsts_[node]);
  }
  /// By the edges' weights. The node must have a neighbour.
  [[nodiscard]] std::uint32_t draw_neighbour(std::uint32_t node, Random& random) const;
  /// For each node, the total weight of the edges that lead to it.
  [[nodiscard]] std::vector<double> degrees() const;

 private:
  bool is_directed_;
  std::uint64_t first_node_;
  std::vector<std::uint64_t> keys_;
  std::vector<std::size_t> firsts_;
  std::vector<std::uint32_t> targets_;
  /// Running totals of each node's weights; empty if all are 1.
  std::vector<double> totals_;
};

/// As `Graph::read`. Troupe 0.1 took the columns `by_position`, whatever a header said.
std::shared_ptr<const Adjacency> read_edges(const std::filesystem::path& path, bool directed, bool by_position = false);

// As the functions of `Graph`.
Data walks_on(std::shared_ptr<const Adjacency> graph, const Graph::WalkOptions& options);
Data neighbourhoods_in(std::shared_ptr<const Adjacency> graph, const Data& nodes, std::vector<std::uint64_t> chosen,
                       Graph::FanOuts fan_outs);

/// An index, in proportion to the steps between running totals.
std::size_t draw_from(std::span<const double> totals, Random& random);

}  // namespace troupe
