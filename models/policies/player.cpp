#include "models/policies/player.hpp"

#include "core/check.hpp"

namespace troupe {

PolicyRunner::PolicyRunner(const Policy& policy)
    : policy_(policy),
      network_(policy.name, shape_of(policy), layers_of(policy), policy.memory),
      distribution_(distribution_of(policy, network_)),
      tensors_(network_.spec().tensors),
      first_moment_{policy.name + ".observations.mean", {policy.inputs}},
      input_(policy.inputs),
      state_(network_.state_size()),
      action_(distribution_.action_size()) {
  if (distribution_.numbers() > 0) tensors_.push_back({policy.name + ".log_deviation", {distribution_.numbers()}});
  // So that its buffers are there before the first tick.
  network_.forward(std::vector<float>(network_.size()).data(), input_, {{}, state_});
  forget();
}

Distribution::Parameters PolicyRunner::parameters(const Weights& weights, std::span<const float> observation,
                                                  Mask allowed) {
  require(!weights.empty(), "the weights are empty, as a run's are until it has its first");
  const std::optional<std::size_t> own = offset_of(weights, tensors_);
  require(own.has_value(), "the weights lack the tensors of the policy \"{}\"", policy_.name);
  check_observation(policy_, observation);
  const std::span<const float> values = weights.values();
  const std::optional<std::size_t> moments = offset_of(weights, {&first_moment_, 1});
  standardize(moments ? values.subspan(*moments, (2 * policy_.inputs) + 1) : values.first(0), observation, input_);
  return {network_.forward(&values[*own], input_, {{}, state_}),
          values.subspan(*own + network_.size(), distribution_.numbers()), allowed};
}

Action PolicyRunner::draw(const Distribution::Parameters& parameters, Random* random) {
  distribution_.draw(parameters, random, action_);
  return distribution_.hand_out(action_);
}

struct Player::State : PolicyRunner {
  using PolicyRunner::PolicyRunner;
};

Player::Player(const Policy& policy) : state_(std::make_unique<State>(policy)) {}
Player::Player(Player&& other) noexcept = default;
Player& Player::operator=(Player&& other) noexcept = default;
Player::~Player() = default;

std::span<const float> Player::outputs(const Weights& weights, std::span<const float> observation) {
  return state_->parameters(weights, observation, {}).outputs;
}

std::size_t Player::act(const Weights& weights, std::span<const float> observation, Random& random) {
  return only_choice(draw(weights, observation, random));
}

Action Player::draw(const Weights& weights, std::span<const float> observation, Random& random, Mask allowed) {
  return state_->draw(state_->parameters(weights, observation, allowed), &random);
}

Action Player::choose(const Weights& weights, std::span<const float> observation, Mask allowed) {
  return state_->draw(state_->parameters(weights, observation, allowed), nullptr);
}

void Player::reset() { state_->forget(); }

}  // namespace troupe
