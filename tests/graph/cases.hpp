#pragma once

// Seeded random graphs for the suite.

#include "tests/graph/reference.hpp"

namespace troupe::test {

/// A forward graph as it is built, with random numbers for its inputs and parameters.
struct Example {
  explicit Example(std::uint64_t seed) : trial(seed), random(seed) {}

  std::size_t between(std::size_t least, std::size_t most) { return least + random.below(most - least + 1); }
  bool chance(float probability) { return random.uniform() < probability; }
  /// Below a vector, a multiple of one, or several with a rest.
  std::size_t channels();

  /// Normal numbers, of which only the share `density` are not zero.
  graph::ValueId input(const Shape& shape, float density = 1);
  /// An input of numbers from 0 to below the bound.
  graph::ValueId whole_numbers(graph::Value value, std::size_t bound);
  graph::ValueId parameter(const Shape& shape, double deviation = 1, bool trained = true);
  graph::ValueId add(graph::Operation operation, std::vector<graph::ValueId> inputs) {
    return graph.add(std::move(operation), std::move(inputs))[0];
  }
  [[nodiscard]] Shape shape_of(graph::ValueId id) const { return graph.values[id].shape; }

  /// Counts from 0, for a case that takes each of its kinds in turn.
  std::uint64_t trial;
  Random random;
  graph::Graph graph;
  Arguments arguments;
};

/// A few operations on random shapes. `build` returns the output, and any ReLU or max pooling comes last.
struct OperationCase {
  const char* name;
  graph::ValueId (*build)(Example&);
  int trials = 12;
};

const std::vector<OperationCase>& operation_cases();

/// Returns the output of a graph with branches, changes of layout, and parameters that are used twice.
graph::ValueId build_random_graph(Example& example, bool is_smooth);

}  // namespace troupe::test
