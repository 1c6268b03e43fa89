#include "models/policies/reinforce.hpp"

#include <cmath>

#include "core/check.hpp"

namespace troupe {

ReinforcePolicy::ReinforcePolicy(const Policy& policy, double entropy, std::size_t offset)
    : policy_(policy),
      network_(policy.name, shape_of(policy), layers_of(policy), 0),
      distribution_(distribution_of(policy, network_)),
      range_{offset, offset + network_.size()},
      entropy_(static_cast<float>(entropy)) {
  require(policy.memory == 0 && distribution_.action_size() == 1 && distribution_.numbers() == 0,
          "the policy \"{}\" has memory, or actions that are not one choice, so it needs the model ppo", policy.name);
}

std::span<const float> ReinforcePolicy::outputs(const Pass& pass, std::span<const float> observation) {
  check_observation(policy_, observation);
  return network_.forward(range_.of(pass.weights).data(), observation);
}

double ReinforcePolicy::learn(const Pass& pass, const WeighedMoves& moves, std::span<float> gradient) {
  if (moves.actions.empty()) return 0;
  const std::size_t width = network_.outputs();
  double loss = 0;
  const PolicyNetwork::Grads add_losses = [&](std::span<const float> outputs, std::span<float> grads) {
    for (std::size_t i = 0; i < moves.actions.size(); ++i) {
      const Distribution::Parameters given{outputs.subspan(i * width, width)};
      const std::span action(&moves.actions[i], 1);
      require(distribution_.is_possible(action, {}), "a move has the action {}, but its policy has {} outputs",
              action[0], width);
      const auto [log_probability, entropy] = distribution_.likelihood(given, action);
      loss -= (moves.advantages[i] * log_probability) + (entropy_ * entropy);
      if (!grads.empty())
        distribution_.grads(given, action, {-moves.advantages[i], -entropy_}, grads.subspan(i * width, width), {});
    }
  };
  const float* weights = range_.of(pass.weights).data();
  gradient.empty() ? add_losses(network_.forward(weights, moves.inputs), {})
                   : network_.backward(weights, moves.inputs, {}, add_losses, range_.of(gradient).data());
  return loss;
}

ReinforceModel::ReinforceModel(const std::vector<Policy>& policies, double entropy) : entropy_(entropy) {
  require(!policies.empty(), "there is no policy");
  require(entropy >= 0 && std::isfinite(entropy), "the entropy's weight must be finite and at least 0");
  for (const Policy& policy : policies)
    policies_.emplace_back(policy, entropy, policies_.empty() ? 0 : policies_.back().range().end);
}

ModelSpec ReinforceModel::spec() const {
  ModelSpec spec{.settings = {{"entropy", fmt::to_string(entropy_)}}};
  for (const ReinforcePolicy& policy : policies_) {
    const ModelSpec& own = policy.network().spec();
    std::ranges::copy(own.tensors, std::back_inserter(spec.tensors));
    spec.settings.insert(own.settings.begin(), own.settings.end());
    spec.policies.push_back(policy.name());
  }
  return spec;
}

void ReinforceModel::initialize(std::span<float> weights, Random& random) const {
  for (const ReinforcePolicy& policy : policies_) policy.network().initialize(policy.range().of(weights), random);
}

}  // namespace troupe
