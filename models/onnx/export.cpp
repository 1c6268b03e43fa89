#include "models/onnx/export.hpp"

#include <algorithm>

#include "models/graph/passes.hpp"
#include "models/layer_graph.hpp"
#include "models/onnx/layer.hpp"
#include "models/onnx/recovery.hpp"
#include "models/onnx/samples.hpp"
#include "models/policies/actor_critic.hpp"

namespace troupe::onnx {
namespace {

/// Whether the graph that Troupe runs says all that the file does, and frees its batch besides.
bool gains_from_rewriting(const Graph& graph) {
  return graph.outputs.size() == 1 && std::ranges::all_of(graph.inputs, [](const Port& input) {
           return std::ranges::count(input.dimensions, 0, &Port::Dimension::size) == 0;
         });
}

/// The file as it was imported, so that it keeps its free sizes and all of its outputs.
File refilled(File file, const Weights& weights) {
  for (StoredTensor& tensor : file.graph.initializers)
    tensor.bytes = StoredTensor::of("", tensor.shape, weights[tensor.name], tensor.type).bytes;
  for (Node& node : file.graph.nodes) {
    if (node.op == "Dropout" && node.inputs.size() > 2) node.inputs.resize(2);
    if (node.op != "BatchNormalization") continue;
    node.attributes.erase("training_mode");
    node.outputs.resize(1);
  }
  for (const char* key : {remarks_key, doubts_key}) file.metadata.erase(key);
  return file;
}

bool looks_up_by(const graph::Graph& graph, std::size_t input) {
  return std::ranges::any_of(graph.nodes, [&](const graph::Node& node) {
    return node.is<op::Lookup>() && graph.values[node.inputs[1]].place == graph::Place::input &&
           graph.values[node.inputs[1]].offset == input;
  });
}

}  // namespace

File exported(const LayerGraph& network, const Weights& weights, const Schema& columns) {
  const std::vector<const OnnxLayer*> imports = network.imported_layers();
  const Graph* source = imports.size() == 1 ? &imports[0]->file().graph : nullptr;
  const bool is_only_the_file =
      source != nullptr && network.is_one_layer() && weights.tensors().size() >= source->initializers.size() &&
      (source->initializers.empty() ||
       std::ranges::count(weights.tensors(), source->initializers[0].name, &Tensor::name) > 0);
  if (is_only_the_file && !gains_from_rewriting(*source)) return refilled(imports[0]->file(), weights);

  graph::Graph graph = network.graph_for({}, {});
  graph::prune(graph);
  std::vector<Port> inputs;
  for (const Column& column : network.inputs()) {
    const auto trained = std::ranges::find(columns, column.name, &Column::name);
    const bool is_whole =
        looks_up_by(graph, inputs.size()) || (trained != columns.end() && trained->type == ColumnType::integer);
    Port port{column.name, is_whole ? DataType::int64 : DataType::float32, {{0, "batch"}}};
    for (const std::size_t size : column.shape) port.dimensions.push_back({size});
    // An imported model goes on taking what its file took.
    for (const Port& own : source != nullptr ? std::span(source->inputs) : std::span<const Port>()) {
      if (own.name != column.name && (source->inputs.size() > 1 || column.name != "input")) continue;
      port.name = own.name;
      port.type = own.type;
      if (const Shape shape = sample_shape(own, 0); element_count(shape) > 0) {
        port.dimensions.resize(1);
        for (const std::size_t size : shape) port.dimensions.push_back({size});
      }
    }
    inputs.push_back(std::move(port));
  }
  return graph_as_file(graph, weights, std::move(inputs), {is_only_the_file ? source->outputs[0].name : "output"});
}

void scale_output(Graph& graph, float deviation, float mean) {
  const Port& output = graph.outputs.at(0);
  const std::string raw = output.name + ".standardized";
  for (Node& node : graph.nodes) {
    std::ranges::replace(node.inputs, output.name, raw);
    std::ranges::replace(node.outputs, output.name, raw);
  }
  graph.nodes.push_back(Node::constant(StoredTensor::of(raw + ".deviation", {}, {&deviation, 1}, output.type)));
  graph.nodes.push_back(Node::constant(StoredTensor::of(raw + ".mean", {}, {&mean, 1}, output.type)));
  graph.nodes.push_back({"Mul", {raw, raw + ".deviation"}, {raw + ".scaled"}});
  graph.nodes.push_back({"Add", {raw + ".scaled", raw + ".mean"}, {output.name}});
}

File exported(const ActorCritic& policy, const Weights& weights) {
  graph::Graph graph = policy.graph_to_serve(weights.values());
  graph::prune(graph);
  std::vector<Port> inputs = {{"observation", DataType::float32, {{0, "batch"}}}};
  for (const std::size_t size : policy.policy.shape) inputs[0].dimensions.push_back({size});
  std::vector<std::string> outputs = {"action", "value"};
  if (policy.policy.memory > 0) {
    inputs.push_back({"state", DataType::float32, {{0, "batch"}, {2 * policy.actor.state_size()}}});
    outputs.emplace_back("next_state");
  }
  return graph_as_file(graph, weights, std::move(inputs), outputs);
}

}  // namespace troupe::onnx
