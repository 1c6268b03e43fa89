#include "models/layers/built_in.hpp"

#include <algorithm>
#include <array>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/cpu/backend.hpp"

namespace troupe {

LayerFactory tied(std::string earlier_layer, LayerFactory layer) {
  return [earlier_layer = std::move(earlier_layer), layer = std::move(layer)] {
    return std::make_unique<TiedLayer>(earlier_layer, layer ? layer() : nullptr);
  };
}

LayerSpec TiedLayer::build(const Shape& /*input*/) { reject("tied: only a network can tie a layer to another"); }

LayerSpec BuiltInLayer::build_for(const Shape& input, std::vector<Shape> others) {
  require(others.size() < most_inputs(), "it takes at most {}", counted(most_inputs(), "input"));
  input_ = input;
  others_ = std::move(others);
  spec_ = declare(input);
  graph::Graph graph;
  LayerSite site{graph, graph.input("input", {input})};
  for (const Shape& other : others_) site.others.push_back(graph.input("other", {other}));
  add_to(site);
  spec_.output = graph.values[site.input].shape;
  return spec_;
}

void BuiltInLayer::forward(const LayerPass& pass) {
  const auto* output = static_cast<const float*>(run_alone(Direction::forward, pass, {}).result(0));
  if (output != pass.output.data()) std::copy_n(output, pass.output.size(), pass.output.begin());
}

void BuiltInLayer::backward(const LayerPass& pass, const LayerGradients& gradients) {
  if (gradients.input.empty()) return void(run_alone(Direction::to_weights, pass, gradients));
  const auto* grad = static_cast<const float*>(run_alone(Direction::to_input_and_weights, pass, gradients).result(0));
  if (grad != gradients.input.data()) std::copy_n(grad, gradients.input.size(), gradients.input.begin());
}

graph::Graph BuiltInLayer::graph_alone(Direction direction, bool training) const {
  graph::Graph graph;
  LayerSite site{
      graph, graph.input("input", {.shape = input_, .wants_gradient = direction == Direction::to_input_and_weights}),
      training};
  add_to(site);
  // Its numbers come in its own layout. Only a layer of many operations may have the other one inside.
  const auto assign_own_layouts = [&] {
    if (spec_.layout == Layout::channels_first) graph::assign_layouts(graph, Layout::channels_first);
  };
  if (direction == Direction::forward) {
    graph.results = {site.input};
    assign_own_layouts();
  } else {
    const graph::ValueId given_output = graph.input("output", {spec_.output});
    graph.add(op::Seed{}, {graph.input("grad", {spec_.output}), site.input});
    assign_own_layouts();
    graph::differentiate(graph);
    // The output is not computed again, since an activation may have overwritten its input with it.
    if (graph.values[site.input].layout == Layout::channels_first) {
      for (graph::Node& node : graph.nodes) std::ranges::replace(node.inputs, site.input, given_output);
    }
  }
  graph::prune(graph);
  graph::plan_buffers(graph, true);
  return graph;
}

const graph::Executable& BuiltInLayer::run_alone(Direction direction, const LayerPass& pass,
                                                 const LayerGradients& gradients) {
  std::unique_ptr<graph::Executable>& executable = alone_[{direction, pass.training}];
  if (!executable) executable = cpu::compile(graph_alone(direction, pass.training));
  const Batch no_batch;
  const Range samples{0, pass.samples};
  executable->run({.pass = {.weights = pass.weights, .batch = no_batch},
                   .portions = {&samples, 1},
                   .random = &pass.random,
                   .inputs = std::array<const void*, 3>{pass.input.data(), pass.output.data(), gradients.output.data()},
                   .weights = pass.weights.data(),
                   .gradient = gradients.weights.data(),
                   .statistics = pass.statistics.data()});
  return *executable;
}

}  // namespace troupe
