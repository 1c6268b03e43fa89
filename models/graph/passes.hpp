#pragma once

// The passes that turn a forward graph into what a back end runs. Both devices share them.

#include "models/graph/graph.hpp"

namespace troupe::graph {

/// When a back end's kernel for a node works on bf16.
enum class Bf16 : std::uint8_t { never, if_its_input_is, always };

using Bf16Rule = Bf16 (*)(const Graph&, const Node&);

struct Lowering {
  /// With the backward pass.
  bool differentiates = false;
  /// Null for float32 throughout.
  Bf16Rule bf16 = nullptr;
  /// For the CPU, in float32.
  bool chains = false;
  /// The layout that the caller reads the results in.
  Layout results = Layout::channels_first;
  /// Off, nothing is fused and no buffer is used twice, so that tests can compare.
  bool optimizes = true;
};

/// Runs the passes below, in their order.
Graph lower(Graph graph, const Lowering& lowering);

/// Adds a transposition wherever a node needs a value in its other layout.
void assign_layouts(Graph& graph, Layout of_results);
/// Folds activations and sums into the nodes beside them, which saves their passes over memory.
void fuse(Graph& graph);
/// Appends the backward pass, which begins at the seeds and writes all of the flat gradient. The gradients of the
/// inputs that want one follow the other results.
void differentiate(Graph& graph);
/// Removes the nodes and constants that lead to no result, gradient or statistics.
void prune(Graph& graph);
/// Joins a small convolution and the max pooling after it into a Chain, and so too their gradients.
void chain_nodes(Graph& graph);
/// Keeps activations in bf16 between the nodes that work on it, and converts them for the others.
void assign_types(Graph& graph, Bf16Rule bf16);
/// Gives each computed value a buffer, which another may have had before it.
void plan_buffers(Graph& graph, bool reuses);
/// Sets `Node::completes`, so that parts of the gradient can travel while the rest is computed.
void mark_complete_gradients(Graph& graph);

}  // namespace troupe::graph
