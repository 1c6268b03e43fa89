#include <algorithm>
#include <map>

#include "models/graph/passes.hpp"
#include "troupe/error.hpp"

namespace troupe::graph {
namespace {

/// What a gradient rule works with. `input`, `value` and `output` are those of the node that it differentiates.
class Derivation {
 public:
  explicit Derivation(Graph& graph) : graph_(graph) {
    for (const Value& value : graph.values) wanted_.push_back(value.wants_gradient);
    for (const Node& node : graph.nodes) {
      const bool is_wanted = std::ranges::any_of(node.inputs, [&](ValueId id) { return wanted_[id]; });
      for (const ValueId id : node.outputs) wanted_[id] = is_wanted;
    }
  }

  [[nodiscard]] std::size_t inputs() const { return node_.inputs.size(); }
  [[nodiscard]] ValueId input(std::size_t i) const { return node_.inputs.at(i); }
  [[nodiscard]] Value value(std::size_t i) const { return graph_.values[input(i)]; }
  [[nodiscard]] ValueId output(std::size_t i) const { return node_.outputs.at(i); }
  /// Whether anything that is trained comes before that input.
  [[nodiscard]] bool wants(std::size_t i) const { return wanted_[input(i)]; }
  /// Of an output. It is zeros if the loss does not depend on that one.
  ValueId grad(std::size_t i = 0) { return grad_of(output(i)); }

  std::vector<ValueId> add(Operation operation, std::vector<ValueId> operands) {
    return graph_.add(std::move(operation), std::move(operands));
  }
  /// Adds to the gradient of input `i`, if it is wanted.
  void give(std::size_t i, ValueId part) {
    if (!wants(i)) return;
    const auto [sum, is_first] = grads_.try_emplace(input(i), part);
    if (!is_first) sum->second = add(op::Add{}, {part, sum->second})[0];
  }
  void give(std::size_t i, Operation operation, std::vector<ValueId> operands) {
    if (wants(i)) give(i, add(std::move(operation), std::move(operands))[0]);
  }

  void differentiate(Node node) {
    node_ = std::move(node);
    if (!node_.is<op::Seed>() && std::ranges::none_of(node_.outputs, [&](ValueId id) { return grads_.contains(id); }))
      return;
    const auto apply_rule = [this](const auto& op) {
      if constexpr (requires { op.differentiate(*this); }) {
        op.differentiate(*this);
      } else {
        throw Error("the loss depends on an operation that has no gradient rule");
      }
    };
    std::visit(apply_rule, node_.operation);
  }

  [[nodiscard]] bool has_grad(ValueId id) const { return grads_.contains(id); }
  ValueId grad_of(ValueId id) {
    if (!has_grad(id)) grads_[id] = add(op::Zeros{like(graph_.values[id])}, {})[0];
    return grads_[id];
  }

 private:
  Graph& graph_;
  Node node_;
  std::vector<bool> wanted_;
  std::map<ValueId, ValueId> grads_;
};

/// Has the kernel that computes a parameter's gradient write it straight into the flat gradient.
void place_in_gradient(Graph& graph, ValueId grad, std::size_t offset) {
  const auto takes_part = [&](const Node& node) {
    return std::ranges::count(node.inputs, grad) > 0 || (node.is<op::Reshape>() && node.outputs[0] == grad);
  };
  if (graph.values[grad].place != Place::buffer || std::ranges::any_of(graph.nodes, takes_part))
    grad = graph.add(op::Convert{}, {grad})[0];
  graph.values[grad].place = Place::gradient;
  graph.values[grad].offset = offset;
}

/// Zeroes, before anything else, the parts of the flat gradient that `written` leaves out.
void zero_the_rest(Graph& graph, std::map<std::size_t, std::size_t> written) {
  const auto before = std::ssize(graph.nodes);
  written[graph.weights] = 0;
  std::size_t end = 0;
  for (const auto& [offset, size] : written) {
    if (offset < end) throw Error("two parameters of a graph overlap");
    if (offset > end) place_in_gradient(graph, graph.add(op::Zeros{fixed({offset - end})}, {})[0], end);
    end = offset + size;
  }
  std::ranges::rotate(graph.nodes, graph.nodes.begin() + before);
}

}  // namespace

void differentiate(Graph& graph) {
  const std::vector<Value> forward = graph.values;
  Derivation derivation(graph);
  for (std::size_t i = graph.nodes.size(); i-- > 0;) derivation.differentiate(graph.nodes[i]);

  std::map<std::size_t, std::size_t> written;
  for (ValueId id = 0; id < forward.size(); ++id) {
    const Value& value = forward[id];
    if (value.place == Place::input && value.wants_gradient) graph.results.push_back(derivation.grad_of(id));
    if (value.place != Place::weights || !derivation.has_grad(id) || value.size() == 0) continue;
    if (!written.try_emplace(value.offset, value.size()).second) throw Error("two parameters of a graph overlap");
    place_in_gradient(graph, derivation.grad_of(id), value.offset);
  }
  zero_the_rest(graph, std::move(written));
}

}  // namespace troupe::graph
