#pragma once

// What trainers hand to the learner, and what one step of PPO carries over to the next.

#include <map>
#include <optional>

#include "core/floats.hpp"
#include "models/policies/distribution.hpp"

namespace troupe::rl {

struct Move {
  enum class Kind : std::uint8_t {
    plain,
    /// Nothing can be earned after it.
    last,
    /// These two are only an observation, whose value stands for what would follow: at the end of an episode that was
    /// cut off, and at the end of a rollout.
    cut_off,
    paused,
  };

  Kind kind = Kind::plain;
  /// Tells one agent's moves from the others'. They are numbered from the start of its episode.
  std::uint64_t agent = 0;
  std::uint64_t number = 0;
  /// The steps that its weights had taken.
  std::uint64_t step = 0;
  float log_probability = 0;
  float reward = 0;

  [[nodiscard]] bool has_action() const { return kind == Kind::plain || kind == Kind::last; }
  void serialize(auto& archive) { archive(kind, agent, number, step, log_probability, reward); }
};

/// Of one policy. Each vector has a row for each move.
struct Moves {
  std::vector<Move> moves{};
  std::vector<float> observations{};
  std::vector<float> actions{};
  std::vector<std::uint8_t> allowed{};

  [[nodiscard]] std::size_t size() const { return moves.size(); }
  [[nodiscard]] std::span<const float> observation(std::size_t i) const { return row_of(observations, i); }
  [[nodiscard]] std::span<const float> action(std::size_t i) const { return row_of(actions, i); }
  [[nodiscard]] Mask mask(std::size_t i) const { return row_of(allowed, i); }

  /// An empty action becomes zeros, and an empty mask allows all.
  void add(const Move& move, std::span<const float> observation, const Distribution& distribution,
           std::span<const float> action = {}, Mask mask = {});
  void append(const Moves& others);
  void append(const Moves& others, std::size_t row);
  void serialize(auto& archive) { archive(moves, observations, actions, allowed); }

 private:
  template <class Number>
  [[nodiscard]] std::span<const Number> row_of(const std::vector<Number>& rows, std::size_t i) const {
    return std::span(rows).subspan(i * (rows.size() / size()), rows.size() / size());
  }
};

/// An environment's episode under way. Its seed and its actions are enough to bring it back.
struct EpisodeSoFar {
  std::uint64_t seed = 0;
  std::vector<float> actions{};

  bool operator==(const EpisodeSoFar&) const = default;
  void serialize(auto& archive) { archive(seed, actions); }
};

struct EnvironmentProgress {
  std::optional<EpisodeSoFar> episode{};
  /// Of the last episode that it finished.
  std::optional<double> last_return{};

  void serialize(auto& archive) { archive(episode, last_return); }
};

/// Against one of a policy's snapshots.
struct Game {
  std::uint64_t policy = 0;
  std::uint64_t opponent = 0;
  /// The learners': 1 for a win, 0.5 for a draw, and 0 for a loss.
  double score = 0;

  void serialize(auto& archive) { archive(policy, opponent, score); }
};

struct Experience {
  /// By policy.
  std::vector<Moves> moves{};
  std::vector<EnvironmentProgress> environments{};
  std::vector<Game> games{};
  /// For the order in which the moves are learnt from.
  std::uint64_t seed = 0;

  void serialize(auto& archive) { archive(moves, environments, games, seed); }
};

/// An agent whose episode will go on in a later step.
struct OpenAgent {
  /// The first move that has not been learnt from. If it has an action, it waits for the next move's value.
  Moves next{};
  /// The actor's memory and the critic's, before that move.
  std::array<std::vector<float>, 2> states{};

  void serialize(auto& archive) { archive(next, states); }
};

struct PastPolicy {
  std::uint64_t step = 0;
  double rating = 0;
  /// The policy's, without its critic's. With none, it plays at random.
  std::vector<float> weights{};

  void serialize(auto& archive) { archive(step, rating, weights); }
};

struct PolicyProgress {
  std::uint64_t updates = 0;
  /// Of the optimizer's rate, for the actor.
  double rate_share = 1;
  std::map<std::uint64_t, OpenAgent> agents{};
  double rating = 0;
  /// The oldest first.
  std::vector<PastPolicy> snapshots = {PastPolicy()};

  void serialize(auto& archive) { archive(updates, rate_share, agents, rating, snapshots); }
};

/// It is in checkpoints: a change to it, or to anything in it, needs a new version.
struct Carried {
  static constexpr std::uint64_t version = 1;

  /// The step that made it.
  std::uint64_t step = 0;
  std::vector<EnvironmentProgress> environments{};
  std::vector<PolicyProgress> policies{};

  void serialize(auto& archive) { archive(step, environments, policies); }
};

Floats as_floats(const Experience& experience);
Floats as_floats(const Carried& carried);
Experience experience_in(const Floats& floats);
/// What that step starts from. After a skipped step, all episodes begin anew, since they might fail again.
Carried carried_in(const Floats& floats, std::uint64_t step, std::size_t policies);

}  // namespace troupe::rl
