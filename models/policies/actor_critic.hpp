#pragma once

#include "models/policies/distribution.hpp"
#include "models/policies/policy_network.hpp"

namespace troupe {

/// The running mean and deviation of some columns, as untrained tensors: the means, the deviations, and a count.
template <class Float>
struct Moments {
  std::span<Float> all;

  [[nodiscard]] std::size_t width() const { return all.size() / 2; }
  [[nodiscard]] std::span<Float> means() const { return all.first(width()); }
  [[nodiscard]] std::span<Float> deviations() const { return all.subspan(width(), width()); }
  [[nodiscard]] Float& count() const { return all.back(); }
};

/// Takes in more rows. The earlier ones weigh as at most `most_earlier` rows.
void add_rows(Moments<float> moments, std::span<const float> rows, double most_earlier);
/// A standardized observation is kept within plus and minus this.
constexpr float largest_standardized = 10;
/// Without moments, it copies the rows.
void standardize(std::span<const float> moments, std::span<const float> rows, std::span<float> result);

/// One policy of `ppo`, for one thread: its two networks, and where its parts lie among its weights.
struct ActorCritic {
  /// Throws InputError unless the policy is valid.
  explicit ActorCritic(const Policy& given);

  [[nodiscard]] std::size_t size() const { return returns.end; }
  [[nodiscard]] std::vector<Tensor> tensors() const;
  void initialize(std::span<float> weights, Random& random) const;
  /// The actor's, for one move of each of some agents, whose states move on. They are valid until the next call.
  std::span<const float> outputs(std::span<const float> weights, std::span<const float> rows, std::span<float> states);
  /// The likeliest action, the value and the next state, from an observation and, with memory, a state.
  [[nodiscard]] graph::Graph graph_to_serve(std::span<const float> weights) const;

  /// With its defaults filled in.
  Policy policy;
  PolicyNetwork actor;
  PolicyNetwork critic;
  Distribution distribution;
  // These follow the actor's weights.
  Range log_deviations;
  Range observations;
  Range critic_weights;
  Range returns;

 private:
  std::vector<float> standardized_;
};

/// The policy's layers, or else the usual ones for its actions.
std::vector<LayerFactory> layers_of(const Policy& policy);
Shape shape_of(const Policy& policy);
/// The policy's actions, or else one choice among its network's outputs. Throws InputError if the two do not fit.
Distribution distribution_of(const Policy& policy, const PolicyNetwork& network);
/// Throws InputError unless the observation has as many numbers as the policy takes.
void check_observation(const Policy& policy, std::span<const float> observation);
/// Where those tensors begin among the weights' values, if they are there in that order.
std::optional<std::size_t> offset_of(const Weights& weights, std::span<const Tensor> tensors);

}  // namespace troupe
