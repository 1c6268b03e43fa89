#pragma once

// Learning from the host's own environment. Either trainers play its episodes (`simulator`), or the host keeps its
// loop, acts through `Player`s, and pushes its moves (`policy_gradient`).

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "troupe/layers.hpp"

namespace troupe {

/// A network from an observation to a logit for each action. Its tensors' names begin with its own.
struct Policy {
  std::string name = "policy";
  std::size_t inputs = 0;
  std::vector<LayerFactory> layers{};
};

/// Someone who follows a policy through an episode.
class TROUPE_API Agent {
 public:
  virtual ~Agent() = default;

  /// While a gradient is computed, the action is drawn by its probability. Otherwise it is the likeliest.
  virtual std::size_t act(std::span<const float> observation) = 0;
  /// The network's own outputs, until its next call: continuous actions, for strategies that need no gradient.
  virtual std::span<const float> outputs(std::span<const float> observation) = 0;
  /// For what it has done so far.
  virtual void reward(double amount) = 0;
};

class TROUPE_API Episode {
 public:
  virtual ~Episode() = default;

  /// It lasts as long as the episode. Any number may share a policy.
  virtual Agent& add_agent(std::string_view policy) = 0;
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

/// Computes one policy for one thread. With built-in dense layers and weights from the CPU, it never locks or
/// allocates.
class TROUPE_API Player {
 public:
  explicit Player(const Policy& policy);
  Player(Player&& other) noexcept;
  Player& operator=(Player&& other) noexcept;
  ~Player();

  /// They are valid until the next call. Throws InputError if the weights lack the policy.
  std::span<const float> outputs(const Weights& weights, std::span<const float> observation);
  /// Draws an action by its probability.
  std::size_t act(const Weights& weights, std::span<const float> observation, Random& random);

 private:
  struct Network;
  std::unique_ptr<Network> network_;
};

}  // namespace troupe
