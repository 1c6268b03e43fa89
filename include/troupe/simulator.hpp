#pragma once

// Policies, and the episodes that agents play with them. `ppo` in troupe/ppo.hpp learns from those, and so do the two
// models here, by the plain policy gradient.

#include <cstdint>
#include <functional>
#include <memory>
#include <ranges>
#include <span>
#include <string>
#include <vector>

#include "troupe/layers.hpp"

namespace troupe {

/// What an action consists of: choices, real numbers, or both.
struct Actions {
  /// For each choice, how many options it has.
  std::vector<std::size_t> choices{};
  /// For each number, its bounds.
  std::vector<float> low{};
  std::vector<float> high{};
};

inline Actions discrete(std::size_t options) { return {.choices = {options}}; }
inline Actions continuous(std::size_t numbers, float low, float high) {
  return {.low = std::vector(numbers, low), .high = std::vector(numbers, high)};
}

/// A network from an observation to an action. Its tensors' names begin with its own.
struct Policy {
  std::string name = "policy";
  /// The numbers in an observation.
  std::size_t inputs = 0;
  /// The last gives a logit for each option of each choice, and then one output for each number. With `actions`, they
  /// may be left out, for two hidden layers of 64.
  std::vector<LayerFactory> layers{};

  // The rest is for `ppo`.

  /// Without them, an action is one choice among the last layer's outputs.
  Actions actions{};
  /// The width of an LSTM between the last layer and the one before; 0 for none.
  std::size_t memory = 0;
  /// The value function, which ends in `linear(1)`. By default, it has the same hidden layers.
  std::vector<LayerFactory> critic{};
  /// How the layers see an observation, such as {channels, height, width}. By default, it is a vector.
  Shape shape{};
  /// Whether each input is standardized by its running mean and deviation.
  bool normalizes = true;
};

/// It is valid until the next call of whatever gave it.
struct Action {
  std::span<const std::size_t> choices{};
  /// Within their bounds.
  std::span<const float> numbers{};
};

/// For each option of each choice, whether it is allowed. It views bools or bytes, and is empty if all are.
struct Mask : std::span<const std::uint8_t> {
  Mask() = default;
  template <std::ranges::contiguous_range Flags>
    requires(sizeof(std::ranges::range_value_t<Flags>) == 1)
  // NOLINTNEXTLINE(*-explicit-*): it stands for its flags, as a span does
  Mask(const Flags& flags) : span(reinterpret_cast<const std::uint8_t*>(std::data(flags)), std::size(flags)) {}
};

/// Someone who follows a policy through an episode. Its own part ends with its last action, so agents may come and go.
class TROUPE_API Agent {
 public:
  virtual ~Agent() = default;

  /// In training, the action is drawn by its probability. Otherwise it is the likeliest.
  virtual std::size_t act(std::span<const float> observation) = 0;
  /// The network's own outputs, until its next call: continuous actions, for strategies that need no gradient.
  virtual std::span<const float> outputs(std::span<const float> observation) = 0;
  /// For what it has done so far.
  virtual void reward(double amount) = 0;

  // These two need `ppo`.

  /// As `act`, for any kind of action.
  virtual Action choose(std::span<const float> observation, Mask allowed);
  Action choose(std::span<const float> observation) { return choose(observation, {}); }
  /// Says that its part stops only for lack of time, and what it sees last. It is credited with what it would have
  /// gone on to earn.
  virtual void cut_off(std::span<const float> observation);
};

class TROUPE_API Episode {
 public:
  virtual ~Episode() = default;

  /// It lasts as long as the episode. Any number may share a policy.
  virtual Agent& add_agent(std::string_view policy) = 0;
  /// Under `ppo`, an agent that does not learn: a past snapshot of the policy, or in validation a random player.
  virtual Agent& add_opponent(std::string_view policy);
  /// Draw from nothing else, and results will repeat.
  virtual Random& random() = 0;
  [[nodiscard]] virtual const Hyperparameters& hyperparameters() const = 0;
  /// A counter or a statistic, for listeners and the log.
  virtual void record(const std::string& name, double value) = 0;
};

struct SimulatorOptions {
  std::vector<Policy> policies{};
  /// Plays one episode to its end. Several threads call it at once.
  std::function<void(Episode&)> play{};
  /// Your own records that should be metrics too, and for each whether higher is better.
  std::map<std::string, bool> scores{};
  double discount = 0.99;
  /// The reward for keeping a policy's actions varied.
  double entropy = 0;
};

/// A model whose samples are episodes, so its job has no training data. Its loss is minus the agents' mean return, and
/// its gradient is REINFORCE's, with each policy's discounted returns standardized over the portion. It has the
/// score "return" and, with several policies, "NAME.return".
TROUPE_API ModelFactory simulator(SimulatorOptions options);

/// The columns of a move: the integers "policy" (its place in the list), "action" and "step" (of the weights that
/// chose it), "advantage", and "input", which is as wide as the widest observation.
TROUPE_API Schema move_schema(const std::vector<Policy>& policies);

struct PolicyGradientOptions {
  double entropy = 0;
  /// Moves that were chosen more steps ago than this are not learnt from. Their ages are the record "age".
  std::uint64_t max_age = 100;
};

/// A model that makes each move's action likelier in proportion to its advantage.
TROUPE_API ModelFactory policy_gradient(std::vector<Policy> policies, PolicyGradientOptions options = {});

/// Computes one policy for one agent, on one thread. With built-in dense layers and weights from the CPU, it never
/// locks or allocates. Its calls throw InputError if the weights lack the policy.
class TROUPE_API Player {
 public:
  explicit Player(const Policy& policy);
  Player(Player&& other) noexcept;
  Player& operator=(Player&& other) noexcept;
  ~Player();

  /// The last layer's. They are valid until the next call.
  std::span<const float> outputs(const Weights& weights, std::span<const float> observation);
  /// Draws an action of one choice by its probability.
  std::size_t act(const Weights& weights, std::span<const float> observation, Random& random);
  /// Draws any kind of action.
  Action draw(const Weights& weights, std::span<const float> observation, Random& random, Mask allowed = {});
  /// The likeliest action, as in validation.
  Action choose(const Weights& weights, std::span<const float> observation, Mask allowed = {});
  /// Clears the policy's memory, for a new episode.
  void reset();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace troupe
