#include "models/graph/passes.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace troupe::graph {

Graph lower(Graph graph, const Lowering& lowering) {
  assign_layouts(graph, lowering.results);
  if (lowering.optimizes) fuse(graph);
  if (lowering.differentiates) differentiate(graph);
  prune(graph);
  if (lowering.bf16 != nullptr) assign_types(graph, lowering.bf16);
  if (lowering.chains && lowering.optimizes) chain_nodes(graph);
  plan_buffers(graph, lowering.optimizes);
  mark_complete_gradients(graph);
  return graph;
}

void assign_layouts(Graph& graph, Layout of_results) {
  std::map<ValueId, ValueId> transposed;
  const auto in_layout = [&](ValueId id, Layout wanted) {
    const Value& value = graph.values[id];
    if (!value.per_sample || wanted == Layout::any || value.layout == wanted || value.has_one_layout()) return id;
    if (!transposed.contains(id)) transposed[id] = graph.add(op::Transpose{wanted}, {id})[0];
    return transposed[id];
  };
  for (Node& node : std::exchange(graph.nodes, {})) {
    const Layout layout = layout_of(graph, node);
    for (ValueId& id : node.inputs) id = in_layout(id, layout);
    for (const ValueId id : node.outputs) graph.values[id].layout = layout;
    graph.nodes.push_back(std::move(node));
  }
  for (ValueId& id : graph.results) id = in_layout(id, of_results);
}

void prune(Graph& graph) {
  std::vector<std::size_t> uses = graph.uses();
  const auto is_needed = [&](ValueId id) { return uses[id] > 0 || graph.values[id].place != Place::buffer; };
  std::vector<Node> kept;
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    Node& node = graph.nodes[i];
    if (std::ranges::any_of(node.outputs, is_needed)) {
      kept.push_back(std::move(node));
      continue;
    }
    for (const ValueId id : node.inputs) --uses[id];
  }
  std::ranges::reverse(kept);
  graph.nodes = std::move(kept);
  const std::vector<float> constants = std::exchange(graph.constants, {});
  for (ValueId id = 0; id < uses.size(); ++id) {
    Value& value = graph.values[id];
    if (value.place != Place::constants || uses[id] == 0) continue;
    const std::span own =
        std::span(constants).subspan(std::exchange(value.offset, graph.constants.size()), value.size());
    graph.constants.insert(graph.constants.end(), own.begin(), own.end());
  }
}

void assign_types(Graph& graph, Bf16Rule bf16) {
  std::map<ValueId, ValueId> converted;
  const auto as_type = [&](ValueId id, Type wanted) {
    const Type type = graph.values[id].type;
    if (type == wanted || (type != Type::float32 && type != Type::bfloat16)) return id;
    if (!converted.contains(id)) {
      converted[id] = graph.add(op::Convert{wanted}, {id})[0];
      graph.values.back().is_mostly_zeros = graph.values[id].is_mostly_zeros;
    }
    return converted[id];
  };
  for (Node& node : std::exchange(graph.nodes, {})) {
    const Bf16 when = node.is<op::Reshape>() ? Bf16::if_its_input_is : bf16(graph, node);
    const bool has_bf16_input = !node.inputs.empty() && graph.values[node.inputs[0]].type == Type::bfloat16;
    const bool rounds = when == Bf16::always || (when == Bf16::if_its_input_is && has_bf16_input);
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      // A matrix is rounded once for both directions. Other parameters stay float32.
      const bool may_round = graph.values[node.inputs[i]].per_sample || (node.is<op::Product>() && i == 1);
      node.inputs[i] = as_type(node.inputs[i], rounds && may_round ? Type::bfloat16 : Type::float32);
    }
    for (const ValueId id : node.outputs) {
      Value& value = graph.values[id];
      if (rounds && value.per_sample && value.type == Type::float32) value.type = Type::bfloat16;
    }
    graph.nodes.push_back(std::move(node));
  }
  for (ValueId& id : graph.results) id = as_type(id, Type::float32);
}

void mark_complete_gradients(Graph& graph) {
  // The end of the highest part that a later node writes.
  std::size_t pending = 0;
  for (std::size_t i = graph.nodes.size(); i-- > 0;) {
    const std::size_t after = pending;
    for (const ValueId id : graph.nodes[i].outputs) {
      const Value& value = graph.values[id];
      if (value.place == Place::gradient) pending = std::max(pending, value.offset + value.size());
    }
    if (pending > after) graph.nodes[i].completes = after;
  }
}

}  // namespace troupe::graph
