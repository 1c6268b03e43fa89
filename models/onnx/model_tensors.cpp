#include "models/onnx/model_tensors.hpp"

#include <algorithm>
#include <cstring>

#include "core/check.hpp"
#include "models/onnx/evidence.hpp"

namespace troupe::onnx {

StoredTensor transposed(const StoredTensor& matrix) {
  const std::size_t rows = matrix.shape[0];
  const std::size_t columns = matrix.shape[1];
  const std::size_t size = bytes_of(matrix.type);
  std::string bytes(matrix.bytes.view.size(), '\0');
  constexpr std::size_t band = 16;
  for (std::size_t top = 0; top < rows; top += band) {
    for (std::size_t column = 0; column < columns; ++column) {
      for (std::size_t row = top; row < std::min(top + band, rows); ++row)
        std::memcpy(&bytes[((column * rows) + row) * size], &matrix.bytes.view[((row * columns) + column) * size],
                    size);
    }
  }
  return {matrix.name, matrix.type, {columns, rows}, Bytes::of(std::move(bytes))};
}

ModelTensors::ModelTensors(const Graph& graph) {
  for (const Port& input : graph.inputs) names_.insert(input.name);
  for (const Node& node : graph.nodes) names_.insert(node.outputs.begin(), node.outputs.end());
}

std::string ModelTensors::unused_name(const std::string& wanted) {
  std::string name = wanted;
  while (!names_.insert(name).second) name = fmt::format("{}_{}", wanted, names_.size() + name.size());
  return name;
}

const StoredTensor* ModelTensors::find(const std::string& name) const {
  const auto found = numbers_.find(name);
  return found == numbers_.end() ? nullptr : &tensors_[found->second];
}

std::string ModelTensors::add(StoredTensor tensor, const std::string& name, bool is_trained) {
  if (const StoredTensor* earlier = find(name); earlier != nullptr && have_same_numbers(*earlier, tensor)) {
    tensors_[numbers_[name]].is_trained |= is_trained;
    return name;
  }
  tensor.name = unused_name(name);
  tensor.is_trained = is_trained;
  numbers_[tensor.name] = tensors_.size();
  return tensors_.emplace_back(std::move(tensor)).name;
}

std::string ModelTensors::add_node(Node node) {
  node.outputs = {unused_name(node.outputs.empty() ? "troupe::" + node.op : node.outputs[0])};
  return nodes_.emplace_back(std::move(node)).outputs[0];
}

std::string ModelTensors::add_fixed(const StoredTensor& tensor, bool must_be_known) {
  constexpr std::size_t most_in_a_constant = 16384;
  if (!must_be_known && tensor.size() > most_in_a_constant && is_real(tensor.type))
    return add(tensor, tensor.name, false);
  if (!constants_.contains(tensor.name)) {
    Node node = Node::constant(tensor);
    // A tensor of the model may yet want that name.
    node.outputs[0] += is_real(tensor.type) ? ".constant" : "";
    constants_[tensor.name] = add_node(std::move(node));
  }
  return constants_[tensor.name];
}

void ModelTensors::add_under_own_name(const StoredTensor& tensor, bool is_trained) {
  if (names_.contains(tensor.name)) return;
  if (is_trained) return void(add(tensor, tensor.name, true));
  constants_[tensor.name] = add_node(Node::constant(tensor));
}

std::string ModelTensors::add_transpose_of(const std::string& name) {
  if (!transposes_.contains(name))
    transposes_[name] = add_node({"Transpose", {name}, {name + ".transposed"}, {{"perm", integers({1, 0})}}});
  return transposes_[name];
}

std::string ModelTensors::add_integers(const Integers& numbers) {
  Node node = Node::constant(StoredTensor::of_integers({numbers.size()}, numbers));
  node.outputs.clear();
  return add_node(std::move(node));
}

std::string ModelTensors::add_recurrent(const StoredTensor& packed, const Node& node, std::size_t input,
                                        const std::string& module, std::size_t layer, bool is_trained) {
  // For each of ONNX's gates, its place among PyTorch's.
  Shape order = {0};
  if (node.op != "RNN") order = node.op == "LSTM" ? Shape{0, 3, 1, 2} : Shape{1, 0, 2};
  const Names leaves = input == 3 ? Names{"bias_ih", "bias_hh"} : Names{input == 1 ? "weight_ih" : "weight_hh"};
  require(packed.shape.size() == (input == 3 ? 2 : 3) && packed.shape[0] <= 2 &&
              packed.shape[1] % (leaves.size() * order.size()) == 0,
          "the weights \"{}\" do not fit a {} node", packed.name, node.op);
  Shape shape(packed.shape.begin() + 1, packed.shape.end());
  shape[0] /= leaves.size();
  const std::size_t width = shape[0] / order.size();
  const std::size_t gate_bytes = element_count(shape) / order.size() * bytes_of(packed.type);
  Integers rows;
  for (std::size_t i = 0; i < shape[0]; ++i)
    rows.push_back(static_cast<std::int64_t>((order[i / width] * width) + (i % width)));
  const std::string in_order = add_integers(rows);
  Names parts;
  for (std::size_t part = 0; part < packed.shape[0] * leaves.size(); ++part) {
    std::string bytes(gate_bytes * order.size(), '\0');
    for (std::size_t gate = 0; gate < order.size(); ++gate)
      packed.bytes.view.copy(&bytes[order[gate] * gate_bytes], gate_bytes, ((part * order.size()) + gate) * gate_bytes);
    const std::string leaf =
        fmt::format("{}_l{}{}", leaves[part % leaves.size()], layer, part < leaves.size() ? "" : "_reverse");
    parts.push_back(add_node(
        {"Gather",
         {add({"", packed.type, shape, Bytes::of(std::move(bytes))}, name_in(module, leaf), is_trained), in_order}}));
  }
  const std::string all = add_node({"Concat", parts, {}, {{"axis", integer(0)}}});
  return add_node({"Reshape", {all, add_integers({packed.shape.begin(), packed.shape.end()})}});
}

void ModelTensors::move_into(Graph& graph) {
  graph.initializers = std::move(tensors_);
  graph.nodes.insert(graph.nodes.begin(), nodes_.begin(), nodes_.end());
}

}  // namespace troupe::onnx
