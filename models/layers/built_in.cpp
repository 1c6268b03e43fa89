#include "models/layers/built_in.hpp"

#include "models/cpu/backend.hpp"

namespace troupe {

LayerSpec BuiltInLayer::build(const Shape& input) {
  input_ = input;
  spec_ = declare(input);
  graph::Graph graph;
  LayerSite site{graph, graph.input("input", {input})};
  add_to(site);
  spec_.output = graph.values[site.input].shape;
  return spec_;
}

void BuiltInLayer::forward(const LayerPass& pass) {
  std::copy_n(run_alone(pass, nullptr), pass.output.size(), pass.output.begin());
}

void BuiltInLayer::backward(const LayerPass& pass, const LayerGradients& gradients) {
  std::copy_n(run_alone(pass, &gradients), gradients.input.size(), gradients.input.begin());
}

// The backward direction computes the forward one again, so that the two share no state.
const float* BuiltInLayer::run_alone(const LayerPass& pass, const LayerGradients* gradients) {
  const bool differentiates = gradients != nullptr;
  std::unique_ptr<graph::Executable>& executable = alone_.at((pass.training ? 2 : 0) + (differentiates ? 1 : 0));
  if (!executable) {
    const Layout layout = spec_.layout == Layout::any ? Layout::channels_first : spec_.layout;
    graph::Graph graph;
    LayerSite site{graph, graph.input("input", {.shape = input_, .layout = layout, .wants_gradient = true}),
                   pass.training};
    add_to(site);
    if (differentiates) {
      graph.add(op::Seed{}, {graph.input("slope", {.shape = spec_.output, .layout = layout}), site.input});
    } else {
      graph.results = {site.input};
    }
    executable = cpu::compile(graph::lower(std::move(graph), {.differentiates = differentiates, .results = layout}));
  }
  const Batch no_batch;
  const Range samples{0, pass.samples};
  executable->run(
      {.pass = {.weights = pass.weights, .batch = no_batch},
       .portions = {&samples, 1},
       .random = &pass.random,
       .inputs = std::array<const void*, 2>{pass.input.data(), differentiates ? gradients->output.data() : nullptr},
       .weights = pass.weights.data(),
       .gradient = differentiates ? gradients->weights.data() : nullptr,
       .statistics = pass.statistics.data()});
  return static_cast<const float*>(executable->result(0));
}

}  // namespace troupe
