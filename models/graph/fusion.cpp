#include <algorithm>
#include <utility>

#include "models/graph/passes.hpp"

namespace troupe::graph {
namespace {

bool is_relu(const Node& node) {
  const auto* activation = std::get_if<op::Activation>(&node.operation);
  return activation != nullptr && std::holds_alternative<formula::Relu>(activation->function);
}

/// Changes `first` into a node that does the work of both, if it can. `second` takes its output as input `taken`.
using Fusion = bool (*)(Node& first, const Node& second, std::size_t taken);

bool fuse_relu_into_pooling(Node& first, const Node& second, std::size_t /*taken*/) {
  if (!is_relu(first) || !second.is<op::MaxPool>()) return false;
  first.operation = op::MaxPool{std::get<op::MaxPool>(second.operation).window, true};
  first.outputs = second.outputs;
  return true;
}

template <class Op>
bool fuse_activation(Node& first, const Node& second, std::size_t /*taken*/) {
  auto* op = std::get_if<Op>(&first.operation);
  if (op == nullptr || !std::holds_alternative<formula::Identity>(op->activation) || !second.is<op::Activation>())
    return false;
  op->activation = std::get<op::Activation>(second.operation).function;
  return true;
}

bool fuse_into_batch_norm(Node& first, const Node& second, std::size_t taken) {
  auto* norm = std::get_if<op::BatchNorm>(&first.operation);
  if (norm == nullptr || norm->relu) return false;
  if (is_relu(second)) return norm->relu = true;
  if (!second.is<op::Add>() || first.inputs.size() > 4) return false;
  first.inputs.push_back(second.inputs[1 - taken]);
  return true;
}

/// The fused node takes the place of the second, where all of its inputs are ready.
void apply_everywhere(Fusion fusion, Graph& graph) {
  const std::vector<std::size_t> uses = graph.uses();
  std::vector<Node*> producers(graph.values.size());
  for (Node& node : graph.nodes) {
    for (std::size_t taken = 0; taken < node.inputs.size(); ++taken) {
      Node* first = producers[node.inputs[taken]];
      if (first == nullptr || uses[node.inputs[taken]] > 1 || !fusion(*first, node, taken)) continue;
      first->outputs[0] = node.outputs[0];
      node = std::exchange(*first, Node{});
      break;
    }
    if (!node.outputs.empty()) producers[node.outputs[0]] = &node;
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.inputs.empty() && node.outputs.empty(); });
}

/// A core's cache holds a few samples of so many floats. Each run of a convolution rearranges its filters anew.
constexpr std::size_t most_in_a_chain = 1U << 16U;

bool can_be_chained(const Node& node, bool is_first) {
  const auto fits = [&]<class Op>(const Op& op) {
    if constexpr (requires { op.filters; })
      return is_first == std::is_same_v<Op, op::Convolution> &&
             element_count(op.filters.shape()) <= most_in_a_chain / 2;
    return is_first ? std::is_same_v<Op, op::MaxPoolGradient>
                    : std::is_same_v<Op, op::MaxPool> || std::is_same_v<Op, op::ColumnSums>;
  };
  return std::visit(fits, node.operation);
}

Node chain_of(std::span<const Node> nodes) {
  Node chain{Chain{std::make_shared<const std::vector<Node>>(nodes.begin(), nodes.end())}, nodes[0].inputs};
  for (const Node& node : nodes.subspan(1)) {
    chain.inputs.insert(chain.inputs.end(), node.inputs.begin() + 1, node.inputs.end());
    chain.outputs.insert(chain.outputs.end(), node.outputs.begin(), node.outputs.end());
  }
  return chain;
}

}  // namespace

void chain_nodes(Graph& graph) {
  const std::vector<std::size_t> uses = graph.uses();
  const std::vector<Node> all = std::exchange(graph.nodes, {});
  for (std::span<const Node> rest = all; !rest.empty();) {
    const ValueId passed = rest[0].outputs.at(0);
    const std::span<const Node> users = rest.subspan(1, std::min(uses[passed], rest.size() - 1));
    const bool chains = can_be_chained(rest[0], true) && graph.values[passed].size() <= most_in_a_chain &&
                        users.size() == uses[passed] && std::ranges::all_of(users, [&](const Node& user) {
                          return can_be_chained(user, false) && user.inputs[0] == passed;
                        });
    const std::size_t count = chains ? 1 + users.size() : 1;
    graph.nodes.push_back(chains ? chain_of(rest.first(count)) : rest[0]);
    rest = rest.subspan(count);
  }
}

void fuse(Graph& graph) {
  // A pooling comes first: its gradient then needs no pass for the ReLU's.
  for (const Fusion fusion :
       {fuse_relu_into_pooling, fuse_activation<op::Product>, fuse_activation<op::Convolution>, fuse_into_batch_norm})
    apply_everywhere(fusion, graph);
}

}  // namespace troupe::graph
