#pragma once

// Proximal policy optimization (Schulman et al., 2017). One step of a job plays a rollout, and then makes several
// passes over it, with an optimizer's update for each `Job::batch` moves.

#include <filesystem>

#include "troupe/simulator.hpp"

namespace troupe {

/// For an environment to fill.
struct Observation {
  std::span<float> values{};
  /// For each option of each choice. They arrive all true.
  std::span<bool> allowed{};
};

struct Outcome {
  double reward = 0;
  /// Nothing more can be earned: the game is won or lost.
  bool ended = false;
  /// The episode stops only for lack of time, so the agent is credited with what it would have gone on to earn.
  bool cut_off = false;
};

/// A world with one agent. An episode must follow from `random` and the actions alone: to move one to another trainer,
/// or to resume it, Troupe plays its actions again.
class TROUPE_API Environment {
 public:
  virtual ~Environment() = default;

  virtual void reset(Observation first, Random& random) = 0;
  virtual Outcome step(Action action, Observation next, Random& random) = 0;
  /// After an episode's last step: counters and statistics, for listeners and the log.
  virtual void record(Records& /*records*/) const {}
};

/// Where `Episode::add_opponent` draws from.
struct SelfPlay {
  /// The steps between two snapshots.
  std::uint64_t every = 10;
  /// The most that are kept. Older ones are thinned out.
  std::size_t snapshots = 20;
};

struct PpoOptions {
  std::vector<Policy> policies{};

  // Trainers play either of these two. A job with a stream of moves needs one only to validate.

  /// For one policy. Several threads call it at once, and each environment stays on its thread.
  std::function<std::unique_ptr<Environment>()> environment{};
  /// Plays one episode to its end. Several threads call it at once.
  std::function<void(Episode&)> play{};

  /// The moves in a step, over all trainers. `play` finishes its episodes, and so makes more.
  std::uint64_t rollout = 2048;
  /// How many share the rollout.
  std::uint64_t environments = 8;
  /// An episode is cut off once an agent has made so many. To end `play`, that agent's next call throws.
  std::uint64_t max_moves = 100'000;

  // These six can change during a run, and be searched, as "model.passes" and so on.

  std::uint32_t passes = 10;
  double discount = 0.99;
  /// Of generalized advantage estimation.
  double lambda = 0.95;
  /// How far an action's probability may move in a step, as a share of itself.
  double clip = 0.2;
  /// The reward for keeping a policy's actions varied.
  double entropy = 0;
  /// The actor's rate is lowered while steps change the policy by a KL divergence above this; 0 leaves it alone.
  double target_kl = 0.03;

  /// A policy with memory learns over at most so many moves in a row.
  std::size_t sequence = 32;
  SelfPlay self_play{};
  /// A stream's moves that were chosen more steps ago than this are not learnt from.
  std::uint64_t max_age = 100;
  /// Your own records that should be metrics too, and for each whether higher is better.
  std::map<std::string, bool> scores{};
};

/// A model for the topologies `Sync` and `Population`, on the CPU. Its loss is minus the mean return. It has the score
/// "return" and, with several policies, "NAME.return".
TROUPE_API ModelFactory ppo(PpoOptions options);

/// An agent in a game that owns its loop. It acts as a `Player` does, without locking or allocating, and writes down
/// its moves for a stream that `ppo` learns from.
class TROUPE_API LiveAgent {
 public:
  /// The stream's columns.
  static Schema schema(const std::vector<Policy>& policies);

  /// It follows the named one of the job's policies, and hands over so many moves at a time.
  LiveAgent(const std::vector<Policy>& policies, std::string_view policy, std::size_t moves = 32);
  LiveAgent(LiveAgent&& other) noexcept;
  LiveAgent& operator=(LiveAgent&& other) noexcept;
  ~LiveAgent();

  Action draw(const Weights& weights, std::span<const float> observation, Random& random, Mask allowed = {});
  /// For its last action.
  void reward(double amount);
  /// These two finish its episode, as in `Outcome`. Its next action begins another.
  void end();
  void cut_off(std::span<const float> observation);

  /// The latest moves, once, each time that there are enough; otherwise null. They are valid until its next call.
  [[nodiscard]] const Batch* take_moves();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The policy that weights from `ppo` describe, for a `Player`. The name may be left out if there is only one.
TROUPE_API Policy saved_policy(const Weights& weights, std::string_view name = {});

/// Writes a policy of `ppo`, with its normalization and its value function, atomically.
TROUPE_API void export_onnx(const Policy& policy, const Weights& weights, const std::filesystem::path& file);

}  // namespace troupe
