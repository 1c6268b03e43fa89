// The ONNX nodes for the operations of transformers and recurrent networks.

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/check.hpp"
#include "models/onnx/node_writer.hpp"
#include "models/onnx/recovery.hpp"

namespace troupe::onnx {
namespace {

/// The node that gave the value, through any reshapes; or null.
const graph::Node* source_of(const graph::Graph& graph, graph::ValueId id) {
  const auto found = std::ranges::find_if(graph.nodes, [&](const graph::Node& node) { return node.outputs[0] == id; });
  if (found == graph.nodes.end()) return nullptr;
  return found->is<op::Reshape>() ? source_of(graph, found->inputs[0]) : &*found;
}

/// A matrix [batch, place, position] that moves the active positions to the front, since ONNX has padding only at the
/// end; and how many those are.
std::pair<std::string, std::string> write_compaction(NodeWriter& w, const std::string& is_active, std::size_t length) {
  const std::string counts = w.add("Mul", {w.add("CumSum", {is_active, w.reshape(w.list({1}), {}, false)}), is_active});
  std::vector<float> places(length);
  std::iota(places.begin(), places.end(), 1);
  return {w.cast(w.add("Equal", {w.reshape(counts, {1, length}), w.numbers({length, 1}, places)}), DataType::float32),
          w.cast(w.add("ReduceSum", {is_active, w.list({1})}, {{"keepdims", integer(0)}}), DataType::int32)};
}

}  // namespace

std::string write_node(NodeWriter& w, const op::Lookup& op, const graph::Node& node) {
  const graph::Value& table = w.graph.values[node.inputs[0]];
  const Shape rows = {op.rows.rows, op.rows.width};
  const std::string all =
      table.shape == rows ? w[node.inputs[0]] : w.reshape(w[node.inputs[0]], rows, table.per_sample);
  const std::string indices = w.integers_of(node.inputs[1]);
  if (table.per_sample) {
    const std::string tuples = w.reshape(indices, {w.graph.values[node.inputs[1]].size(), 1});
    return w.reshape(w.add("GatherND", {all, tuples}, {{"batch_dims", integer(1)}}),
                     w.graph.values[node.outputs[0]].shape);
  }
  const std::string found = w.add("Gather", {all, indices});
  if (op.rows.untrained < op.rows.rows)
    w.written.nodes.back().metadata[padding_row_key] = fmt::to_string(op.rows.untrained);
  return found;
}

std::string write_node(NodeWriter& w, const op::LayerNorm& op, const graph::Node& node) {
  Names inputs;
  for (const graph::ValueId id : node.inputs) inputs.push_back(w[id]);
  const std::size_t width = w.graph.values[node.inputs[0]].shape.back();
  if (inputs.size() == 1) inputs.push_back(w.numbers({width}, std::vector<float>(width, 1)));
  if (op.centers) return w.add("LayerNormalization", inputs, {{"epsilon", real(op.eps)}});
  const std::string squares = w.add("ReduceMean", {w.add("Pow", {inputs[0], w.number(2)})}, {{"axes", integers({-1})}});
  const std::string scaled =
      w.add("Mul", {w.add("Div", {inputs[0], w.add("Sqrt", {w.add("Add", {squares, w.number(op.eps)})})}), inputs[1]});
  return inputs.size() > 2 ? w.add("Add", {scaled, inputs[2]}) : scaled;
}

std::string write_node(NodeWriter& w, const op::Attention& op, const graph::Node& node) {
  using enum graph::Heads::Part;
  const graph::Heads& heads = op.heads;
  const auto by_head = [&](graph::Heads::Part part, Integers order) {
    const std::size_t depth = part == value ? heads.value_depth : heads.depth;
    std::string x = w[node.inputs[op.input_of(part)]];
    if (heads.is_packed) x = w.slice(x, 2, heads.first(part, 0), heads.count * depth);
    return w.transpose(w.reshape(x, {part == query ? heads.queries : heads.keys, heads.count, depth}),
                       std::move(order));
  };
  std::string scores = w.add(
      "Mul", {w.add("MatMul", {by_head(query, {0, 2, 1, 3}), by_head(key, {0, 2, 3, 1})}), w.number(heads.scale)});
  const bool has_mask = node.inputs.size() > op.sources();
  if (has_mask) {
    const Shape shape = {heads.masks_each_head ? heads.count : 1, heads.masks_each_query ? heads.queries : 1,
                         heads.keys};
    scores = w.add("Add", {scores, w.reshape(w[node.inputs.back()], shape)});
  }
  if (heads.is_causal) {
    const std::string all = w.add("Expand", {w.number(-std::numeric_limits<float>::infinity()),
                                             w.list({signed_size(heads.queries), signed_size(heads.keys)})});
    scores = w.add("Add", {scores, w.add("Trilu", {all, w.reshape(w.list({1}), {}, false)})});
  }
  std::string shares = w.add("Softmax", {scores});
  if (has_mask) shares = w.add("Where", {w.add("IsNaN", {shares}), w.number(0), shares});
  return w.reshape(w.transpose(w.add("MatMul", {shares, by_head(value, {0, 2, 1, 3})}), {0, 2, 1, 3}),
                   {heads.queries, heads.output_stride()});
}

std::string write_node(NodeWriter& w, const op::Recurrence& op, const graph::Node& node) {
  using CellKind = formula::Cell::Kind;
  const formula::Cell& cell = op.cell;
  const std::size_t length = w.graph.values[node.inputs[4]].size();
  // ONNX's node has the product of the input in it.
  const graph::Node* product = source_of(w.graph, node.inputs[0]);
  require(product != nullptr && product->is<op::Product>(),
          "a recurrent layer whose input is not multiplied by a matrix cannot be exported");
  Shape gates = {0};
  if (cell.kind == CellKind::lstm || cell.kind == CellKind::gru)
    gates = cell.kind == CellKind::lstm ? Shape{0, 3, 1, 2} : Shape{1, 0, 2};
  Integers rows;
  for (std::size_t i = 0; i < cell.gates(); ++i)
    rows.push_back(signed_size((cell.order[gates[i / cell.width]] * cell.width) + (i % cell.width)));
  const auto in_order = [&](const std::string& all) {
    return w.add("Unsqueeze", {w.add("Gather", {all, w.list(rows)}), w.list({0})});
  };
  const std::string matrix = w[product->inputs[1]];
  const std::string bias =
      product->inputs.size() > 2 ? w[product->inputs[2]] : w.numbers({cell.gates()}, std::vector<float>(cell.gates()));

  std::string x = w.reshape(w[product->inputs[0]], {length, w.graph.values[product->inputs[0]].shape.back()});
  const graph::Node* activity = source_of(w.graph, node.inputs[4]);
  const bool has_padding = activity == nullptr || !activity->is<op::Rearrange>() ||
                           w.graph.values[activity->inputs[0]].size() > 1 ||
                           w.graph.values[activity->inputs[0]].per_sample;
  const auto [to_front, lengths] =
      has_padding ? write_compaction(w, w[node.inputs[4]], length) : std::pair<std::string, std::string>();
  if (has_padding) x = w.add("MatMul", {to_front, x});
  Names inputs = {w.transpose(x, {1, 0, 2}),
                  in_order(std::get<op::Product>(product->operation).transposed ? matrix : w.transpose(matrix, {1, 0})),
                  in_order(w[node.inputs[1]]),
                  w.add("Concat", {in_order(bias), in_order(w[node.inputs[2]])}, {{"axis", integer(1)}}), lengths};
  const std::size_t states = cell.state() / cell.width;
  for (std::size_t i = 0; i < states; ++i)
    inputs.push_back(w.add("Unsqueeze", {w.slice(w[node.inputs[3]], 1, i * cell.width, cell.width), w.list({0})}));
  NodeWriter::Attributes attributes = {{"hidden_size", integer(signed_size(cell.width))},
                                       {"direction", text(op.reverses ? "reverse" : "forward")}};
  if (cell.kind == CellKind::gru) attributes["linear_before_reset"] = integer(1);
  if (cell.kind == CellKind::relu) attributes["activations"] = {.type = Attribute::Type::texts, .texts = {"Relu"}};
  w.add(std::array{"LSTM", "GRU", "RNN", "RNN"}[static_cast<std::size_t>(cell.kind)], inputs, attributes, 1 + states);
  const Names made = w.written.nodes.back().outputs;
  w.name(node.outputs[1],
         w.reshape(w.add("Concat", {made.begin() + 1, made.end()}, {{"axis", integer(2)}}), {cell.state()}));
  const std::string outputs = w.reshape(w.transpose(made[0], {2, 0, 1, 3}), {length, cell.width});
  return has_padding ? w.add("MatMul", {w.transpose(to_front, {0, 2, 1}), outputs}) : outputs;
}

}  // namespace troupe::onnx
