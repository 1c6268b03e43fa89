#pragma once

// What each operation means: plain loops over doubles, with channels first and no passes. It has no backward
// direction, since gradients are checked by finite differences of this.

#include "models/graph/graph.hpp"

namespace troupe::test {

struct Exact {
  std::vector<double> values{};
  /// For the output of a ReLU or a max pooling, how far each number is from where its gradient jumps.
  std::vector<double> margins{};
};

/// What a graph is run on.
struct Arguments {
  std::size_t samples = 1;
  std::vector<std::vector<double>> inputs{};
  std::vector<double> weights{};
  Random random{7};
};

/// All of a forward graph's values.
std::vector<Exact> evaluate(const graph::Graph& graph, const Arguments& arguments);

}  // namespace troupe::test
