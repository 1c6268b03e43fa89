#pragma once

#include <set>

#include "models/graph/graph.hpp"
#include "models/onnx/file.hpp"
#include "troupe/weights.hpp"

namespace troupe::onnx {

/// Appends nodes to an ONNX graph for the values of one of Troupe's. There, a value for each sample has the batch as a
/// first dimension. Each call returns the name of what it has added.
class NodeWriter {
 public:
  using Attributes = std::map<std::string, Attribute>;

  NodeWriter(const graph::Graph& of_graph, const Weights& weights, std::vector<Port> inputs);

  std::string add(std::string op, Names inputs, Attributes attributes = {}, std::size_t outputs = 1);
  std::string numbers(Shape shape, std::span<const float> values);
  std::string number(float value) { return numbers({}, {&value, 1}); }
  std::string list(const Integers& values);
  std::string reshape(const std::string& x, const Shape& shape, bool per_sample = true);
  std::string transpose(const std::string& x, Integers order) {
    return add("Transpose", {x}, {{"perm", integers(std::move(order))}});
  }
  std::string cast(const std::string& x, DataType type) {
    return add("Cast", {x}, {{"to", integer(static_cast<int>(type))}});
  }
  /// Some of the numbers along one axis.
  std::string slice(const std::string& x, std::int64_t axis, std::size_t first, std::size_t count);
  /// Broadcasts x, which has a first dimension for the batch, to the whole batch of that shape.
  std::string for_each_sample(const std::string& x, const Shape& shape);

  /// A parameter or a constant is written when it is first asked for.
  std::string operator[](graph::ValueId id);
  std::string integers_of(graph::ValueId id);
  /// An initializer for that part of the flat vector, under its tensor's name.
  std::string weights_at(std::size_t offset, const Shape& shape);
  void name(graph::ValueId id, std::string given) { names_[id] = std::move(given); }

  const graph::Graph& graph;
  Graph written;

 private:
  const Weights& weights_;
  std::map<graph::ValueId, std::string> names_;
  std::set<std::string> initializers_;
};

// These are in write_views.cpp, and return the node's first output.
std::string write_node(NodeWriter& w, const op::Rearrange& op, const graph::Node& node);
std::string write_node(NodeWriter& w, const op::Accumulate& op, const graph::Node& node);
std::string write_node(NodeWriter& w, const op::Means& op, const graph::Node& node);
// These are in write_sequences.cpp.
std::string write_node(NodeWriter& w, const op::Lookup& op, const graph::Node& node);
std::string write_node(NodeWriter& w, const op::LayerNorm& op, const graph::Node& node);
std::string write_node(NodeWriter& w, const op::Attention& op, const graph::Node& node);
std::string write_node(NodeWriter& w, const op::Recurrence& op, const graph::Node& node);

inline std::int64_t signed_size(std::size_t size) { return static_cast<std::int64_t>(size); }

}  // namespace troupe::onnx
