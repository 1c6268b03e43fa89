#include "models/onnx/node_writer.hpp"

#include "core/check.hpp"

namespace troupe::onnx {

NodeWriter::NodeWriter(const graph::Graph& of_graph, const Weights& weights, std::vector<Port> inputs)
    : graph(of_graph), written{.inputs = std::move(inputs)}, weights_(weights) {}

std::string NodeWriter::add(std::string op, Names inputs, Attributes attributes, std::size_t outputs) {
  const std::string name = fmt::format("{}_{}", op, written.nodes.size());
  Node& node = written.nodes.emplace_back(Node{std::move(op), std::move(inputs), {name}, std::move(attributes)});
  for (std::size_t i = 1; i < outputs; ++i) node.outputs.push_back(fmt::format("{}_{}", name, i));
  return name;
}

std::string NodeWriter::numbers(Shape shape, std::span<const float> values) {
  return add("Constant", {}, Node::constant(StoredTensor::of("", std::move(shape), values)).attributes);
}

std::string NodeWriter::list(const Integers& values) {
  return add("Constant", {}, Node::constant(StoredTensor::of_integers({values.size()}, values)).attributes);
}

std::string NodeWriter::reshape(const std::string& x, const Shape& shape, bool per_sample) {
  Integers sizes(shape.begin(), shape.end());
  if (per_sample) sizes.insert(sizes.begin(), -1);
  return add("Reshape", {x, list(sizes)});
}

std::string NodeWriter::slice(const std::string& x, std::int64_t axis, std::size_t first, std::size_t count) {
  return add("Slice", {x, list({signed_size(first)}), list({signed_size(first + count)}), list({axis})});
}

std::string NodeWriter::for_each_sample(const std::string& x, const Shape& shape) {
  const std::string batch = add("Shape", {written.inputs[0].name}, {{"end", integer(1)}});
  return add("Expand", {x, add("Concat", {batch, list({shape.begin(), shape.end()})}, {{"axis", integer(0)}})});
}

std::string NodeWriter::weights_at(std::size_t offset, const Shape& shape) {
  const std::size_t size = element_count(shape);
  for (std::size_t first = 0; const Tensor& tensor : weights_.tensors()) {
    const std::size_t all = element_count(tensor.shape);
    if (offset >= first + all) {
      first += all;
      continue;
    }
    if (initializers_.insert(tensor.name).second) {
      written.initializers.push_back(
          StoredTensor::of(tensor.name, tensor.shape, weights_.values().subspan(first, all)));
      written.initializers.back().is_trained = tensor.trained;
    }
    if (shape == tensor.shape) return tensor.name;
    return reshape(slice(reshape(tensor.name, {all}, false), 0, offset - first, size), shape, false);
  }
  throw Error("a parameter lies outside the weights");
}

std::string NodeWriter::operator[](graph::ValueId id) {
  if (names_.contains(id)) return names_[id];
  const graph::Value& value = graph.values[id];
  if (value.place == graph::Place::weights) return names_[id] = weights_at(value.offset, value.shape);
  if (value.place == graph::Place::constants)
    return names_[id] = numbers(value.shape, std::span(graph.constants).subspan(value.offset, value.size()));
  const Port port = written.inputs.at(value.offset);
  const std::string floats = port.type == DataType::float32 ? port.name : cast(port.name, DataType::float32);
  return names_[id] = port.dimensions.size() == value.shape.size() + 1 ? floats : reshape(floats, value.shape);
}

std::string NodeWriter::integers_of(graph::ValueId id) {
  const graph::Value& value = graph.values[id];
  const bool is_given = value.place == graph::Place::input && written.inputs[value.offset].type == DataType::int64 &&
                        written.inputs[value.offset].dimensions.size() == value.shape.size() + 1;
  return is_given ? written.inputs[value.offset].name : cast((*this)[id], DataType::int64);
}

}  // namespace troupe::onnx
