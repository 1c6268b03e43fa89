#include "models/blueprint.hpp"

#include "core/check.hpp"
#include "models/layer_graph.hpp"

namespace troupe {
namespace {

template <class... Kinds>
bool is(const Blueprint::Step& step) {
  return (std::holds_alternative<Kinds>(step.operation) || ...);
}

/// Makes `step` do the work of `next` too, if one kernel can.
bool absorb(Blueprint::Step& step, const Blueprint::Step& next) {
  const bool is_input = next.wiring.input == step.output;
  if ((!is_input && next.wiring.addend != step.output) || !std::holds_alternative<formula::Identity>(step.activation))
    return false;
  if (is<operation::BatchNorm>(step) && is<operation::Sum>(next) && !step.wiring.addend) {
    step.wiring.addend = is_input ? next.wiring.addend : next.wiring.input;
    return true;
  }
  const auto* activation = std::get_if<formula::Activation>(&next.operation);
  if (activation == nullptr) return false;
  const bool fits = is<operation::Linear, operation::Convolution>(step) ||
                    (is<operation::BatchNorm>(step) && std::holds_alternative<formula::Relu>(*activation));
  if (fits) step.activation = *activation;
  return fits;
}

}  // namespace

Blueprint LayerGraph::blueprint() const {
  const std::vector<std::size_t> uses = LayerGraph::uses();
  Blueprint plan{.input = inputs_[0].name, .values = {{element_count(inputs_[0].shape), false, uses[0]}}};
  for (std::size_t value = 1; value <= stages_.size(); ++value)
    plan.values.push_back({stages_[value - 1].wiring.output_size, needs_gradient_[value], uses[value]});
  for (std::size_t layer = 0; layer < stages_.size(); ++layer) add_steps(layer, plan);
  for (const Head& head : heads_) {
    const auto& [loss, target, weight, auxiliary] = head.options();
    const auto* built_in = dynamic_cast<const BuiltInLoss*>(loss.get());
    require(built_in != nullptr, "the loss \"{}\" runs only on the CPU; for a GPU, write a CudaModel", loss->name());
    plan.outputs.push_back({head.value(), built_in->formula(), target, static_cast<float>(weight), auxiliary});
  }
  plan.check_targets = [heads = heads_](const Batch& batch, bool is_training) {
    for (const Head& head : heads) {
      if (is_training || !head.options().auxiliary) head.check_targets(batch);
    }
  };
  return plan;
}

void LayerGraph::add_steps(std::size_t layer, Blueprint& plan) const {
  const Stage& stage = stages_[layer];
  Blueprint::Step step{operation::Sum{}, stage.wiring, layer, layer + 1, {}, stage.is_frozen, stage.is_auxiliary};
  if (!stage.column.empty()) step.operation = operation::Column{stage.column};
  if (stage.layer) {
    const auto* built_in = dynamic_cast<const BuiltInLayer*>(stage.layer.get());
    require(built_in != nullptr, "model.layers[{}] runs only on the CPU; for a GPU, write a CudaModel", stage.name);
    step.operation = built_in->operation();
  }
  if (stage.parts.empty()) plan.steps.push_back(step);
  for (const Part& part : stage.parts) {
    step.operation = operation::Insert{part.channels, stage.parts.back().channels.end};
    step.wiring.input = part.value;
    step.output = &part == &stage.parts.back() ? layer + 1 : plan.values.size();
    if (step.output != layer + 1) plan.values.push_back({stage.wiring.output_size, needs_gradient_[layer + 1], 1});
    plan.steps.push_back(step);
    step.wiring.addend = step.output;
  }
}

Blueprint fused(Blueprint blueprint) {
  std::vector<Blueprint::Step> steps;
  for (const Blueprint::Step& step : blueprint.steps) {
    if (!steps.empty() && blueprint.values[steps.back().output].uses == 1 && absorb(steps.back(), step)) {
      steps.back().output = step.output;
    } else {
      steps.push_back(step);
    }
  }
  blueprint.steps = std::move(steps);
  return blueprint;
}

}  // namespace troupe
