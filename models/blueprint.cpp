#include "models/blueprint.hpp"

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
