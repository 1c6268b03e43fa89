#pragma once

#include "models/graph/graph.hpp"
#include "models/onnx/file.hpp"
#include "troupe/weights.hpp"

namespace troupe {

class LayerGraph;

namespace onnx {

/// The network with those weights, which are in its order, for inference. `columns` are those that it was trained on.
File exported(const LayerGraph& network, const Weights& weights, const Schema& columns);

/// Writes a forward graph's operations as those of opset 17, with a batch of any size. The ports have the names and
/// types for its inputs, and its results become one output.
File graph_as_file(const graph::Graph& graph, const Weights& weights, std::vector<Port> inputs,
                   const std::string& output);

}  // namespace onnx
}  // namespace troupe
