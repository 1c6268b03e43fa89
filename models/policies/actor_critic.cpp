#include "models/policies/actor_critic.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"

namespace troupe {
namespace {

Range following(std::size_t begin, std::size_t size) { return {begin, begin + size}; }

Policy with_defaults(Policy policy) {
  policy.layers = layers_of(policy);
  policy.shape = shape_of(policy);
  if (policy.critic.empty() && !policy.layers.empty()) (policy.critic = policy.layers).back() = linear(1);
  return policy;
}

/// Matrices and filters get the variance that keeps activations at one scale, and biases start at 0.
void initialize_for_ppo(const PolicyNetwork& network, std::span<float> weights, Random& random) {
  network.initialize(weights, random);
  if (network.has_host_layers()) return;
  for (const Tensor& tensor : network.spec().tensors) {
    const std::span<float> own = weights.first(element_count(tensor.shape));
    weights = weights.subspan(own.size());
    if (tensor.name.ends_with(".memory.weight_ih")) return;
    if (tensor.name.ends_with(".bias")) std::ranges::fill(own, 0.0F);
    if (!tensor.name.ends_with(".weight") || tensor.shape.size() < 2) continue;
    const std::size_t fan_in = own.size() / tensor.shape[0];
    const float deviation = std::sqrt(2 / static_cast<float>(fan_in));
    for (float& weight : own) weight = deviation * random.normal();
  }
}

graph::ValueId add_affine(graph::Graph& graph, graph::ValueId x, formula::Binary::Kind kind,
                          std::span<const float> by) {
  const graph::ValueId constant = graph.constant({by.size()}, by);
  const op::Rearrange for_each_sample{graph::View::of({by.size()}, {1}), {{by.size()}}};
  return graph.add(op::Binary{{kind}}, {x, graph.add(for_each_sample, {constant})[0]})[0];
}

graph::ValueId add_part(graph::Graph& graph, graph::ValueId x, Range part) {
  return graph.add(op::Rearrange{graph::View::of({part.size()}, {1}, part.begin), {{part.size()}}}, {x})[0];
}

graph::ValueId add_clip(graph::Graph& graph, graph::ValueId x, float bound) {
  return graph.add(op::Unary{{formula::Unary::Kind::clip, -bound, bound}}, {x})[0];
}

/// The logits stay, and the numbers are brought within their bounds.
graph::ValueId add_bounds(graph::Graph& graph, graph::ValueId outputs, const Distribution& distribution) {
  using enum formula::Binary::Kind;
  if (distribution.numbers() == 0) return outputs;
  const auto& [choices, low, high] = distribution.actions();
  std::vector<float> halves;
  std::vector<float> middles;
  for (std::size_t i = 0; i < low.size(); ++i) {
    halves.push_back((high[i] - low[i]) / 2);
    middles.push_back(low[i] + halves.back());
  }
  graph::ValueId numbers = add_part(graph, outputs, {distribution.options(), distribution.outputs()});
  numbers = add_affine(graph, add_affine(graph, numbers, multiply, halves), add, middles);
  numbers = add_affine(graph, add_affine(graph, numbers, maximum, low), minimum, high);
  if (choices.empty()) return numbers;
  return graph.add(op::Concat{}, {add_part(graph, outputs, {0, distribution.options()}), numbers})[0];
}

}  // namespace

void add_rows(Moments<float> moments, std::span<const float> rows, double most_earlier) {
  // Less than this share of the mean is rounding.
  constexpr double least_share = 1e-6;
  constexpr double least_deviation = 1e-20;
  const std::size_t width = moments.width();
  const std::size_t count = rows.size() / width;
  if (count == 0) return;
  // Sums of differences from the first row lose no digits to a large mean.
  std::vector<double> sums(width);
  std::vector<double> squares(width);
  for (std::size_t row = 0; row < count; ++row) {
    for (std::size_t i = 0; i < width; ++i) {
      const double difference = static_cast<double>(rows[(row * width) + i]) - rows[i];
      sums[i] += difference;
      squares[i] += difference * difference;
    }
  }
  const auto added = static_cast<double>(count);
  const double share = added / (added + std::min<double>(moments.count(), most_earlier));
  for (std::size_t i = 0; i < width; ++i) {
    const double variance = std::max((squares[i] / added) - std::pow(sums[i] / added, 2), 0.0);
    const double shift = rows[i] + (sums[i] / added) - moments.means()[i];
    const double joined =
        std::lerp(std::pow(moments.deviations()[i], 2), variance, share) + (share * (1 - share) * shift * shift);
    moments.means()[i] += static_cast<float>(share * shift);
    moments.deviations()[i] =
        static_cast<float>(std::max({std::sqrt(joined), least_share * std::abs(moments.means()[i]), least_deviation}));
  }
  moments.count() += static_cast<float>(count);
}

std::vector<LayerFactory> layers_of(const Policy& policy) {
  const std::size_t outputs = Distribution(policy.actions, policy.name).outputs();
  if (!policy.layers.empty() || outputs == 0) return policy.layers;
  std::vector layers = {linear(64), tanh(), linear(64), tanh(), linear(outputs)};
  if (policy.shape.size() > 1) layers.insert(layers.begin(), flatten());
  return layers;
}

Shape shape_of(const Policy& policy) {
  if (policy.shape.empty()) return {policy.inputs};
  require(element_count(policy.shape) == policy.inputs, "the policy \"{}\" has {} inputs, but the shape {}",
          policy.name, policy.inputs, to_text(policy.shape));
  return policy.shape;
}

Distribution distribution_of(const Policy& policy, const PolicyNetwork& network) {
  Distribution given(policy.actions, policy.name);
  if (given.outputs() == 0) return {discrete(network.outputs()), policy.name};
  require(given.outputs() == network.outputs(), "the policy \"{}\" needs {} outputs for its actions, but has {}",
          policy.name, given.outputs(), network.outputs());
  return given;
}

void check_observation(const Policy& policy, std::span<const float> observation) {
  require(observation.size() == policy.inputs, "the policy \"{}\" takes {} inputs, not {}", policy.name, policy.inputs,
          observation.size());
}

std::optional<std::size_t> offset_of(const Weights& weights, std::span<const Tensor> tensors) {
  // Weights from a file do not say which tensors are trained.
  const auto is_same = [](const Tensor& one, const Tensor& other) {
    return one.name == other.name && one.shape == other.shape;
  };
  const auto own = std::ranges::search(weights.tensors(), tensors, is_same);
  if (own.empty()) return std::nullopt;
  std::size_t offset = 0;
  for (const Tensor& earlier : std::span(weights.tensors().begin(), own.begin()))
    offset += element_count(earlier.shape);
  return offset;
}

ActorCritic::ActorCritic(const Policy& given)
    : policy(with_defaults(given)),
      actor(policy.name, policy.shape, policy.layers, policy.memory),
      critic(policy.name + ".critic", policy.shape, policy.critic, policy.memory),
      distribution(distribution_of(policy, actor)),
      log_deviations(following(actor.size(), distribution.numbers())),
      observations(following(log_deviations.end, policy.normalizes ? (2 * policy.inputs) + 1 : 0)),
      critic_weights(following(observations.end, critic.size())),
      returns(following(critic_weights.end, 3)) {
  require(actor.ends_in_linear(),
          "the policy \"{}\" must end in a linear layer; ppo itself keeps actions within bounds", policy.name);
  require(critic.ends_in_bias() && critic.outputs() == 1, "the critic of the policy \"{}\" must end in linear(1)",
          policy.name);
}

std::vector<Tensor> ActorCritic::tensors() const {
  std::vector<Tensor> all = actor.spec().tensors;
  const auto add_moments = [&](const std::string& name, std::size_t width) {
    all.insert(
        all.end(),
        {{name + ".mean", {width}, false}, {name + ".deviation", {width}, false}, {name + ".count", {1}, false}});
  };
  if (log_deviations.size() > 0) all.push_back({policy.name + ".log_deviation", {log_deviations.size()}});
  if (policy.normalizes) add_moments(policy.name + ".observations", policy.inputs);
  std::ranges::copy(critic.spec().tensors, std::back_inserter(all));
  add_moments(policy.name + ".returns", 1);
  return all;
}

void ActorCritic::initialize(std::span<float> weights, Random& random) const {
  initialize_for_ppo(actor, weights, random);
  initialize_for_ppo(critic, critic_weights.of(weights), random);
  // The first actions should not depend on the observation. Nor should the first values, whose noise would drown
  // small rewards.
  actor.rescale_outputs(weights, 0.01F, 0);
  critic.rescale_outputs(critic_weights.of(weights), 0, 0);
  for (const Range moments : {observations, returns})
    std::ranges::fill(Moments{moments.of(weights)}.deviations(), 1.0F);
}

void standardize(std::span<const float> moments, std::span<const float> rows, std::span<float> result) {
  if (moments.empty()) return void(std::ranges::copy(rows, result.begin()));
  const std::span<const float> means = Moments{moments}.means();
  const std::span<const float> deviations = Moments{moments}.deviations();
  for (std::size_t first = 0; first < rows.size(); first += means.size()) {
    for (std::size_t i = 0; i < means.size(); ++i)
      result[first + i] =
          std::clamp((rows[first + i] - means[i]) / deviations[i], -largest_standardized, largest_standardized);
  }
}

std::span<const float> ActorCritic::outputs(std::span<const float> weights, std::span<const float> rows,
                                            std::span<float> states) {
  standardized_.resize(rows.size());
  standardize(observations.of(weights), rows, standardized_);
  return actor.forward(weights.data(), standardized_, {{}, states});
}

graph::Graph ActorCritic::graph_to_serve(std::span<const float> weights) const {
  using enum formula::Binary::Kind;
  graph::Graph graph{.weights = size()};
  graph::ValueId x = graph.add(op::Reshape{{policy.inputs}}, {graph.input("observation", {policy.shape})})[0];
  if (policy.normalizes) {
    const Moments moments{observations.of(weights)};
    std::vector<float> shifts;
    std::ranges::transform(moments.means(), std::back_inserter(shifts), std::negate());
    x = add_affine(graph, add_affine(graph, x, add, shifts), divide, moments.deviations());
    x = add_clip(graph, x, largest_standardized);
  }
  std::vector<graph::ValueId> states(2);
  if (const std::size_t half = actor.state_size(); half > 0) {
    const graph::ValueId both = graph.input("state", {{2 * half}});
    states = {add_part(graph, both, {0, half}), add_part(graph, both, {half, 2 * half})};
  }
  const graph::ValueId action = add_bounds(graph, actor.add_to(graph, 0, x, states[0]), distribution);
  const Moments moments{returns.of(weights)};
  const op::Unary in_units_of_rewards{{formula::Unary::Kind::affine, moments.deviations()[0], moments.means()[0]}};
  graph.results = {action,
                   graph.add(in_units_of_rewards, {critic.add_to(graph, critic_weights.begin, x, states[1])})[0]};
  if (policy.memory > 0) graph.results.push_back(graph.add(op::Concat{}, states)[0]);
  return graph;
}

}  // namespace troupe
