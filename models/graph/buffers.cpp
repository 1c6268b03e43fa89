#include <algorithm>
#include <numeric>

#include "models/graph/passes.hpp"

namespace troupe::graph {
namespace {

/// Removes the reshapes. Returns, for each value, the one whose memory it shares, which is itself for most.
std::vector<ValueId> remove_reshapes(Graph& graph) {
  std::vector<ValueId> owners(graph.values.size());
  std::iota(owners.begin(), owners.end(), 0);
  for (const Node& node : graph.nodes) {
    if (node.is<op::Reshape>()) owners[node.outputs[0]] = owners[node.inputs[0]];
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.is<op::Reshape>(); });
  return owners;
}

class Planner {
 public:
  Planner(Graph& graph, bool reuses) : graph_(graph), reuses_(reuses), owners_(remove_reshapes(graph)) {
    const std::vector<std::size_t> uses = graph.uses();
    uses_left_.resize(uses.size());
    for (ValueId id = 0; id < uses.size(); ++id) uses_left_[owners_[id]] += uses[id];
  }

  void plan() {
    for (const Node& node : graph_.nodes) {
      for (const ValueId id : node.outputs) {
        Value& value = graph_.values[id];
        if (value.place != Place::buffer) continue;
        value.offset = id == node.outputs[0] && overwrites_its_input(node) ? owner(node.inputs[0]).offset : take(value);
        ++holders_[value.offset];
      }
      for (const ValueId id : node.inputs) {
        if (--uses_left_[owners_[id]] == 0) release(id);
      }
      for (const ValueId id : node.outputs) {
        if (uses_left_[id] == 0) release(id);
      }
    }
    for (ValueId id = 0; id < owners_.size(); ++id) {
      graph_.values[id].place = owner(id).place;
      graph_.values[id].offset = owner(id).offset;
    }
  }

 private:
  [[nodiscard]] const Value& owner(ValueId id) const { return graph_.values[owners_[id]]; }

  [[nodiscard]] bool overwrites_its_input(const Node& node) const {
    const auto may = []<class Op>(const Op&) { return requires { requires Op::in_place; }; };
    return reuses_ && std::visit(may, node.operation) && owner(node.inputs[0]).place == Place::buffer &&
           uses_left_[owners_[node.inputs[0]]] == 1;
  }

  /// The free buffer that is nearest in size, grown if need be. A far larger one is left for a larger value.
  std::size_t take(const Value& value) {
    std::vector<Buffer>& buffers = graph_.buffers;
    const std::size_t bytes = value.bytes();
    const auto distance = [&](std::size_t i) {
      return std::max(buffers[i].bytes, bytes) - std::min(buffers[i].bytes, bytes);
    };
    std::size_t best = buffers.size();
    for (std::size_t i = 0; reuses_ && i < buffers.size(); ++i) {
      if (holders_[i] > 0 || buffers[i].per_sample != value.per_sample || buffers[i].bytes > 4 * bytes) continue;
      if (best == buffers.size() || distance(i) < distance(best)) best = i;
    }
    if (best == buffers.size()) {
      buffers.push_back({0, value.per_sample});
      holders_.push_back(0);
    }
    buffers[best].bytes = std::max(buffers[best].bytes, bytes);
    return best;
  }

  void release(ValueId id) {
    if (owner(id).place == Place::buffer) --holders_[owner(id).offset];
  }

  Graph& graph_;
  bool reuses_;
  std::vector<ValueId> owners_;
  /// By owner. A result keeps a use to the end.
  std::vector<std::size_t> uses_left_;
  /// By buffer, the living values in it.
  std::vector<std::size_t> holders_;
};

}  // namespace

void plan_buffers(Graph& graph, bool reuses) { Planner(graph, reuses).plan(); }

}  // namespace troupe::graph
