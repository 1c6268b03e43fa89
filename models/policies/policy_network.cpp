#include "models/policies/policy_network.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/tensors.hpp"

namespace troupe {
namespace {

/// The logarithm of the softmax's denominator.
float log_total(std::span<const float> logits) {
  const float top = std::ranges::max(logits);
  float total = 0;
  for (const float logit : logits) total += std::exp(logit - top);
  return top + std::log(total);
}

/// -advantage * log p(action) - weight * entropy
class PolicyLoss final : public Loss {
 public:
  explicit PolicyLoss(double entropy) : weight_(static_cast<float>(entropy)) {}

  void compute(std::span<const float> outputs, const Batch& batch, std::span<float> losses,
               std::span<float> gradient) const override {
    const std::size_t width = outputs.size() / batch.size();
    const std::span<const float> advantages = batch.dense("advantage");
    const std::span<const std::int64_t> actions = batch.integers("action");
    for (std::size_t move = 0; move < batch.size(); ++move) {
      const auto action = static_cast<std::size_t>(actions[move]);
      require(action < width, "a move has the action {}, but its policy has {} outputs", actions[move], width);
      const std::span<const float> logits = outputs.subspan(move * width, width);
      const float shift = log_total(logits);
      float entropy = 0;
      for (const float logit : logits) entropy -= std::exp(logit - shift) * (logit - shift);
      losses[move] = (-advantages[move] * (logits[action] - shift)) - (weight_ * entropy);
      for (std::size_t i = 0; i < width; ++i) {
        gradient[(move * width) + i] =
            std::exp(logits[i] - shift) * (advantages[move] + (weight_ * (logits[i] - shift + entropy)));
      }
      gradient[(move * width) + action] -= advantages[move];
    }
  }

 private:
  float weight_;
};

}  // namespace

PolicyNetwork::PolicyNetwork(const Policy& policy, double entropy, std::size_t offset)
    : name_(policy.name),
      inputs_(policy.inputs),
      graph_({policy.inputs}, std::make_shared<PolicyLoss>(entropy)),
      batch_({{"input", ColumnType::dense, {policy.inputs}}, {"action", ColumnType::integer}, {"advantage"}}) {
  LayerGraph::Value value = graph_.input();
  for (std::size_t i = 0; i < policy.layers.size(); ++i)
    value = graph_.add(fmt::format("{}.{}", name_, i), policy.layers[i], value);
  graph_.finish(value);
  spec_ = graph_.spec();
  require(!spec_.tensors.empty(), "the policy \"{}\" has no weights", name_);
  require(spec_.statistics == 0, "the policy \"{}\" acts on one observation at a time, so it cannot have a batch norm",
          name_);
  range_ = {offset, offset + total_size(spec_.tensors)};
}

std::span<const float> PolicyNetwork::outputs(std::span<const float> weights, std::span<const float> observation) {
  require(observation.size() == inputs_, "the policy \"{}\" takes {} inputs, not {}", name_, inputs_,
          observation.size());
  batch_.reset(1);
  std::ranges::copy(observation, batch_.dense("input").begin());
  Pass pass{.weights = weights, .batch = batch_, .outputs = std::move(outputs_)};
  graph_.predict(pass);
  return outputs_ = std::move(pass.outputs);
}

double PolicyNetwork::learn(const Pass& pass, const Moves& moves, std::span<float> gradient) {
  if (moves.actions.empty()) return 0;
  batch_.reset(moves.actions.size());
  std::ranges::copy(moves.inputs, batch_.dense("input").begin());
  std::ranges::copy(moves.actions, batch_.integers("action").begin());
  std::ranges::copy(moves.advantages, batch_.dense("advantage").begin());
  // Not as in training: dropout would make this another policy than the one that acted.
  Pass own{.weights = range_.of(pass.weights), .batch = batch_, .stop = pass.stop};
  return gradient.empty() ? graph_.score(own) : graph_.gradient(own, range_.of(gradient));
}

std::size_t draw_action(std::span<const float> logits, Random& random) {
  const float shift = log_total(logits);
  float left = random.uniform();
  std::size_t action = 0;
  while (action + 1 < logits.size() && (left -= std::exp(logits[action] - shift)) >= 0) ++action;
  return action;
}

PolicyModel::PolicyModel(const std::vector<Policy>& policies, double entropy) : entropy_(entropy) {
  require(!policies.empty(), "there is no policy");
  require(entropy >= 0 && std::isfinite(entropy), "the entropy's weight must be finite and at least 0");
  networks_.reserve(policies.size());
  for (const Policy& policy : policies)
    networks_.emplace_back(policy, entropy, networks_.empty() ? 0 : networks_.back().range().end);
}

ModelSpec PolicyModel::spec() const {
  ModelSpec spec{.settings = {{"entropy", fmt::to_string(entropy_)}}};
  for (const PolicyNetwork& network : networks_) {
    std::ranges::copy(network.spec().tensors, std::back_inserter(spec.tensors));
    spec.settings.insert(network.spec().settings.begin(), network.spec().settings.end());
    spec.policies.push_back(network.name());
  }
  return spec;
}

void PolicyModel::initialize(std::span<float> weights, Random& random) const {
  for (const PolicyNetwork& network : networks_) network.initialize(weights, random);
}

struct Player::Network : PolicyNetwork {
  using PolicyNetwork::PolicyNetwork;
};

Player::Player(const Policy& policy) : network_(std::make_unique<Network>(policy, 0, 0)) {
  // So that its buffers are there before the first tick.
  network_->outputs(std::vector<float>(network_->range().size()), std::vector<float>(policy.inputs));
}

Player::Player(Player&& other) noexcept = default;
Player& Player::operator=(Player&& other) noexcept = default;
Player::~Player() = default;

std::span<const float> Player::outputs(const Weights& weights, std::span<const float> observation) {
  require(!weights.empty(), "the weights are empty, as a run's are until it has its first");
  const auto own = std::ranges::search(weights.tensors(), network_->spec().tensors);
  require(!own.empty(), "the weights lack the tensors of the policy \"{}\"", network_->name());
  std::size_t offset = 0;
  for (const Tensor& earlier : std::span(weights.tensors().begin(), own.begin()))
    offset += element_count(earlier.shape);
  return network_->outputs(weights.values().subspan(offset, network_->range().size()), observation);
}

std::size_t Player::act(const Weights& weights, std::span<const float> observation, Random& random) {
  return draw_action(outputs(weights, observation), random);
}

}  // namespace troupe
