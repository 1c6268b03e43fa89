#include "models/graph/graph.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/text.hpp"

namespace troupe {

void op::expect_shape(const char* operation, const Value& value, const Shape& shape) {
  if (value.shape != shape)
    reject("{}: it needs the shape {}, not {}", operation, to_text(shape), to_text(value.shape));
}

namespace graph {

ValueId Graph::input(std::string name, Value value) {
  value.place = Place::input;
  value.offset = inputs.size();
  inputs.push_back(std::move(name));
  values.push_back(std::move(value));
  return values.size() - 1;
}

ValueId Graph::parameter(Shape shape, std::size_t offset, bool trained) {
  const auto same = std::ranges::find_if(values, [&](const Value& value) {
    return value.place == Place::weights && value.offset == offset && value.shape == shape;
  });
  if (same != values.end() && same->size() > 0) return static_cast<ValueId>(same - values.begin());
  values.push_back({.shape = std::move(shape),
                    .per_sample = false,
                    .place = Place::weights,
                    .offset = offset,
                    .wants_gradient = trained});
  weights = std::max(weights, offset + values.back().size());
  return values.size() - 1;
}

ValueId Graph::constant(Shape shape, std::span<const float> numbers) {
  values.push_back(
      {.shape = std::move(shape), .per_sample = false, .place = Place::constants, .offset = constants.size()});
  constants.insert(constants.end(), numbers.begin(), numbers.end());
  return values.size() - 1;
}

std::vector<ValueId> Graph::add(Operation operation, std::vector<ValueId> operands) {
  std::vector<Value> taken;
  taken.reserve(operands.size());
  for (const ValueId id : operands) taken.push_back(values.at(id));
  std::vector<ValueId> outputs;
  for (Value& value : std::visit([&](const auto& op) { return op.outputs(taken); }, operation)) {
    if (value.place == Place::statistics) statistics = std::max(statistics, value.offset + value.size());
    outputs.push_back(values.size());
    values.push_back(std::move(value));
  }
  nodes.push_back({std::move(operation), std::move(operands), outputs});
  return outputs;
}

std::vector<std::size_t> Graph::uses() const {
  std::vector<std::size_t> counts(values.size());
  for (const ValueId id : results) ++counts[id];
  for (const Node& node : nodes) {
    for (const ValueId id : node.inputs) ++counts[id];
  }
  return counts;
}

Layout layout_of(const Graph& graph, const Node& node) {
  const auto own_layout = [](const auto& op) {
    if constexpr (requires { op.layout; }) return op.layout;
    return Layout::any;
  };
  const Layout layout = std::visit(own_layout, node.operation);
  return layout == Layout::any ? graph.values[node.inputs.at(0)].layout : layout;
}

}  // namespace graph
}  // namespace troupe
