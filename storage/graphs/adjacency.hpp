#pragma once

#include <optional>
#include <span>
#include <vector>

#include "troupe/graph.hpp"

namespace troupe {

/// A graph whose nodes are numbered in the order of their keys.
class Adjacency {
 public:
  Adjacency(std::vector<Edge> edges, bool directed);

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
  std::vector<std::uint64_t> keys_;
  std::vector<std::size_t> firsts_;
  std::vector<std::uint32_t> targets_;
  /// Running totals of each node's weights; empty if all are 1.
  std::vector<double> totals_;
};

/// An index, in proportion to the steps between running totals.
std::size_t draw_from(std::span<const double> totals, Random& random);

}  // namespace troupe
