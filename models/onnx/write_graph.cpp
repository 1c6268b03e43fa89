// The ONNX nodes for each operation that a forward graph may have.

#include <algorithm>
#include <numbers>

#include "core/check.hpp"
#include "models/onnx/export.hpp"
#include "models/onnx/node_writer.hpp"

namespace troupe::onnx {
namespace {

Names inputs_of(NodeWriter& w, const graph::Node& node) {
  Names names;
  for (const graph::ValueId id : node.inputs) names.push_back(w[id]);
  return names;
}

NodeWriter::Attributes attributes_of(const graph::Window& window) {
  return {{"kernel_shape", integers(Integers(2, signed_size(window.kernel)))},
          {"strides", integers(Integers(2, signed_size(window.stride)))},
          {"pads", integers(Integers(4, signed_size(window.padding)))}};
}

std::string write_node(NodeWriter& w, const op::Reshape& op, const graph::Node& node) {
  return w.reshape(w[node.inputs[0]], op.shape, w.graph.values[node.inputs[0]].per_sample);
}

std::string write_node(NodeWriter& w, const op::Concat& op, const graph::Node& node) {
  return w.add("Concat", inputs_of(w, node),
               {{"axis", integer(signed_size(op.dimension) - std::ssize(w.graph.values[node.outputs[0]].shape))}});
}

std::string write_node(NodeWriter& w, const op::Add& /*op*/, const graph::Node& node) {
  return w.add("Add", inputs_of(w, node));
}
std::string write_node(NodeWriter& w, const op::Softmax& /*op*/, const graph::Node& node) {
  return w.add("Softmax", inputs_of(w, node));
}

std::string write_node(NodeWriter& w, const op::Activation& op, const graph::Node& node) {
  return w.add(std::array{"Identity", "Relu", "Tanh", "Sigmoid"}[op.function.index()], inputs_of(w, node));
}

std::string write_node(NodeWriter& w, const op::Unary& op, const graph::Node& node) {
  using enum formula::Unary::Kind;
  const auto [kind, a, b] = op.function;
  const std::string x = w[node.inputs[0]];
  const auto times = [&](const std::string& y, double factor) {
    return w.add("Mul", {y, w.number(static_cast<float>(factor))});
  };
  const auto gated = [&](const std::string& odd) {
    return times(w.add("Mul", {x, w.add("Add", {odd, w.number(1)})}), 0.5);
  };
  switch (kind) {
    case affine: return b == 0 ? times(x, a) : w.add("Add", {times(x, a), w.number(b)});
    case clip: return w.add("Clip", {x, w.number(a), w.number(b)});
    case power: return w.add("Pow", {x, w.number(a)});
    case truncate: return w.cast(w.cast(x, DataType::int64), DataType::float32);
    case elu:
    case leaky_relu: return w.add(kind == elu ? "Elu" : "LeakyRelu", {x}, {{"alpha", real(a)}});
    case gelu: return gated(w.add("Erf", {w.add("Div", {x, w.number(std::numbers::sqrt2_v<float>)})}));
    case gelu_tanh:
      return gated(w.add("Tanh", {times(w.add("Add", {x, times(w.add("Pow", {x, w.number(3)}), 0.044715)}),
                                        formula::Unary::gelu_linear / 2)}));
    case silu: return w.add("Mul", {x, w.add("Sigmoid", {x})});
    default: break;
  }
  const std::map<formula::Unary::Kind, const char*> plain = {
      {absolute, "Abs"}, {square_root, "Sqrt"}, {exponential, "Exp"},   {logarithm, "Log"},
      {erf, "Erf"},      {sine, "Sin"},         {cosine, "Cos"},        {floor, "Floor"},
      {tanh, "Tanh"},    {sigmoid, "Sigmoid"},  {softplus, "Softplus"}, {hard_swish, "HardSwish"}};
  return w.add(plain.at(kind), {x});
}

std::string write_node(NodeWriter& w, const op::Binary& op, const graph::Node& node) {
  using enum formula::Binary::Kind;
  const formula::Binary::Kind kind = op.function.kind;
  const Names inputs = inputs_of(w, node);
  if (kind == keep) return w.add("Where", {w.cast(inputs[1], DataType::boolean), inputs[0], w.number(0)});
  if (kind == equal || kind == less) return w.cast(w.add(kind == equal ? "Equal" : "Less", inputs), DataType::float32);
  if (kind == remainder) return w.add("Mod", inputs, {{"fmod", integer(1)}});
  const std::map<formula::Binary::Kind, const char*> plain = {
      {add, "Add"},     {multiply, "Mul"}, {divide, "Div"},       {power, "Pow"},
      {minimum, "Min"}, {maximum, "Max"},  {first_maximum, "Max"}};
  return w.add(plain.at(kind), inputs);
}

std::string write_node(NodeWriter& w, const op::Product& op, const graph::Node& node) {
  const Names inputs = inputs_of(w, node);
  const graph::Value& x = w.graph.values[node.inputs[0]];
  if (x.per_sample && x.shape.size() == 1) return w.add("Gemm", inputs, {{"transB", integer(op.transposed ? 1 : 0)}});
  const std::string product = w.add("MatMul", {inputs[0], op.transposed ? w.transpose(inputs[1], {1, 0}) : inputs[1]});
  return inputs.size() > 2 ? w.add("Add", {product, inputs[2]}) : product;
}

std::string write_node(NodeWriter& w, const op::MatrixProducts& op, const graph::Node& node) {
  const Names inputs = inputs_of(w, node);
  return w.add("MatMul", {op.transposes_x ? w.transpose(inputs[0], {0, 1, 3, 2}) : inputs[0],
                          op.transposes_y ? w.transpose(inputs[1], {0, 1, 3, 2}) : inputs[1]});
}

std::string write_node(NodeWriter& w, const op::Convolution& op, const graph::Node& node) {
  NodeWriter::Attributes attributes = attributes_of(op.filters.window);
  attributes["group"] = integer(signed_size(op.filters.groups));
  return w.add("Conv", inputs_of(w, node), attributes);
}

std::string write_node(NodeWriter& w, const op::ConvolutionInputGradient& op, const graph::Node& node) {
  const graph::Window& window = op.filters.window;
  const auto left_over = [&](std::size_t length) {
    return signed_size((length + (2 * window.padding) - window.kernel) % window.stride);
  };
  NodeWriter::Attributes attributes = attributes_of(window);
  attributes["group"] = integer(signed_size(op.filters.groups));
  attributes["output_padding"] = integers({left_over(window.height), left_over(window.width)});
  return w.add("ConvTranspose", inputs_of(w, node), attributes);
}

// Runtimes differ on ceil_mode, so a last window that hangs over gets padding instead.
std::string write_node(NodeWriter& w, const op::MaxPool& op, const graph::Node& node) {
  NodeWriter::Attributes attributes = attributes_of(op.window);
  for (std::size_t i = 2; const graph::Axis& axis : {op.window.down(), op.window.across()}) {
    std::int64_t& after = attributes["pads"].integers[i++];
    after = std::max(
        after, signed_size(((axis.windows - 1) * axis.stride) + axis.kernel) - signed_size(axis.padding + axis.cells));
  }
  return w.add("MaxPool", inputs_of(w, node), attributes);
}

// ONNX's own LRN takes only images, and has an even window on the other side.
std::string write_node(NodeWriter& w, const op::LocalResponse& op, const graph::Node& node) {
  const auto& [channels, size, share, beta, k] = op.formula;
  const graph::Value& value = w.graph.values[node.inputs[0]];
  const std::string x = w[node.inputs[0]];
  const std::string squares = w.reshape(w.add("Mul", {x, x}), {1, channels, value.size() / channels});
  const std::string sums = w.add("Conv", {squares, w.numbers({1, 1, size, 1}, std::vector(size, share))},
                                 {{"pads", integers({signed_size(size / 2), 0, signed_size((size - 1) / 2), 0})}});
  return w.add("Mul", {x, w.add("Pow", {w.add("Add", {w.reshape(sums, value.shape), w.number(k)}), w.number(-beta)})});
}

std::string write_node(NodeWriter& w, const op::BatchNorm& op, const graph::Node& node) {
  const graph::Value& x = w.graph.values[node.inputs[0]];
  const std::size_t running = w.graph.values[node.inputs[3]].offset;
  const std::string result = w.add(
      "BatchNormalization",
      {x.shape.empty() ? w.reshape(w[node.inputs[0]], {1}) : w[node.inputs[0]], w[node.inputs[1]], w[node.inputs[2]],
       w.weights_at(running, {x.channels()}), w.weights_at(running + x.channels(), {x.channels()})},
      {{"epsilon", real(static_cast<float>(op.options.eps))},
       {"momentum", real(static_cast<float>(1 - op.options.momentum))}});
  return x.shape.empty() ? w.reshape(result, {}) : result;
}

void write_output(NodeWriter& w, const std::string& name, std::span<const graph::ValueId> results) {
  Names parts;
  Shape shape = {0};
  for (const graph::ValueId id : results) {
    const graph::Value& value = w.graph.values[id];
    parts.push_back(results.size() == 1 ? w[id] : w.reshape(w[id], {value.size()}));
    shape = results.size() == 1 ? value.shape : Shape{shape[0] + value.size()};
  }
  parts.size() == 1 ? w.add("Identity", parts) : w.add("Concat", parts, {{"axis", integer(1)}});
  w.written.nodes.back().outputs = {name};
  Port& port = w.written.outputs.emplace_back(Port{name, DataType::float32, {{0, "batch"}}});
  for (const std::size_t size : shape) port.dimensions.push_back({size});
}

}  // namespace

File graph_as_file(const graph::Graph& graph, const Weights& weights, std::vector<Port> inputs,
                   const std::vector<std::string>& outputs) {
  NodeWriter w(graph, weights, std::move(inputs));
  for (const graph::Node& node : graph.nodes) {
    const auto write_any = [&](const auto& op) -> std::string {
      if constexpr (requires { write_node(w, op, node); }) return write_node(w, op, node);
      reject("a host's own layer cannot be exported");
    };
    w.name(node.outputs[0], std::visit(write_any, node.operation));
  }
  const std::size_t each = graph.results.size() / outputs.size();
  for (std::size_t i = 0; i < outputs.size(); ++i)
    write_output(w, outputs[i], std::span(graph.results).subspan(i * each, each));
  return {std::move(w.written), {{"", 17}}};
}

}  // namespace troupe::onnx
