#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "troupe/data.hpp"

namespace troupe {

class Adjacency;

struct Edge {
  std::uint64_t from = 0;
  std::uint64_t to = 0;
  /// Walks and neighbour samples take an edge in proportion to it.
  float weight = 1;
};

/// Nodes named by keys, and the edges between them, in memory. Copies share it.
class TROUPE_API Graph {
 public:
  explicit Graph(std::vector<Edge> edges, bool directed = false);
  /// Lines of "from to [weight]", split by spaces, commas or semicolons; # and % begin comments. A header may name the
  /// columns, and the lists of R, pandas, networkx and MatrixMarket are read as they are meant. It takes a file, plain
  /// or gzipped, or a folder of them.
  static Graph read(const std::filesystem::path& path, bool directed = false);

  struct WalkOptions {
    /// From each node, in an epoch.
    std::uint64_t walks = 10;
    std::size_t length = 40;
    /// How many nodes are drawn for each walk, by their degree to the power 0.75.
    std::size_t noise = 20;
  };

  /// Data for `deepwalk`, which the feeders draw anew in each epoch: the key columns "walk" and "noise".
  [[nodiscard]] Data walks(const WalkOptions& options) const;

  struct FanOuts {
    std::size_t first = 25;
    std::size_t second = 10;
  };

  /// Data for `graph_sage`, with a sample for each of `chosen`. Sample n of `nodes` has the "input" and "target" of
  /// node n. The column "input" is [1 + first, 2 * features]: for the node and for `first` neighbours, its features
  /// and the mean of a sample of its neighbours'. Feeders draw them, anew in each epoch.
  [[nodiscard]] Data neighbourhoods(const Data& nodes, std::vector<std::uint64_t> chosen, FanOuts fan_outs) const;

 private:
  Graph() = default;

  std::shared_ptr<const Adjacency> adjacency_;
};

}  // namespace troupe
