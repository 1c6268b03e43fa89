#pragma once

#include "models/graph/graph.hpp"
#include "models/onnx/file.hpp"
#include "troupe/weights.hpp"

namespace troupe {

class LayerGraph;
struct ActorCritic;

namespace onnx {

/// The network with those weights, which are in its order, for inference. `columns` are those that it was trained on.
File exported(const LayerGraph& network, const Weights& weights, const Schema& columns);
/// The same for a policy, with its own weights.
File exported(const ActorCritic& policy, const Weights& weights);

/// Makes the first output `mean + deviation *` what it was, for a model whose labels were standardized.
void scale_output(Graph& graph, float deviation, float mean);

/// Writes a forward graph's operations as those of opset 17, with a batch of any size. The ports have the names and
/// types for its inputs, and its results become one output, or else one each.
File graph_as_file(const graph::Graph& graph, const Weights& weights, std::vector<Port> inputs,
                   const std::vector<std::string>& outputs);

}  // namespace onnx
}  // namespace troupe
