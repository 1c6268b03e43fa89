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

using Doubles = std::vector<double>;

/// What a node reads and writes.
struct Operands {
  [[nodiscard]] const Doubles& operator[](std::size_t i) const { return all[node.inputs.at(i)].values; }
  [[nodiscard]] const graph::Value& value(std::size_t i) const { return graph.values[node.inputs.at(i)]; }
  [[nodiscard]] Exact& output(std::size_t i) const { return all[node.outputs.at(i)]; }
  [[nodiscard]] double bias(std::size_t i) const { return node.inputs.size() > 2 ? (*this)[2][i] : 0; }

  const graph::Graph& graph;
  const graph::Node& node;
  const Arguments& arguments;
  std::vector<Exact>& all;
};

/// All of a forward graph's values.
std::vector<Exact> evaluate(const graph::Graph& graph, const Arguments& arguments);

}  // namespace troupe::test
