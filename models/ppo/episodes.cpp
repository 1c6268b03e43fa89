#include "models/ppo/episodes.hpp"

#include <cmath>

#include "core/check.hpp"
#include "core/vector_math.hpp"
#include "models/ppo/self_play.hpp"

namespace troupe::rl {
namespace {

/// Unwinds the host's `play`, once an agent has made all the moves that it may.
struct OutOfMoves {};

class PlayingAgent final : public Agent {
 public:
  struct Part {
    std::size_t policy = 0;
    /// With none, it plays at random.
    std::span<const float> weights{};
    /// An opponent's place among the snapshots.
    std::optional<std::size_t> snapshot{};
    std::uint64_t moves_left = 0;
  };

  PlayingAgent(const Part& part, ActorCritic& policy, const Pass& pass, Random random)
      : part_(part),
        policy_(policy),
        distribution_(policy.distribution),
        pass_(pass),
        random_(random),
        state_(policy.actor.state_size()),
        action_(distribution_.action_size()) {}

  std::size_t act(std::span<const float> observation) override { return only_choice(choose(observation, {})); }

  Action choose(std::span<const float> observation, Mask allowed) override {
    stop_if_out_of_moves(observation);
    see(observation);
    if (part_.weights.empty()) {
      distribution_.draw_evenly(allowed, random_, action_);
      return distribution_.hand_out(action_);
    }
    const Distribution::Parameters given{policy_.outputs(part_.weights, observation, state_),
                                         policy_.log_deviations.of(part_.weights), allowed};
    distribution_.draw(given, pass_.training ? &random_ : nullptr, action_);
    if (learns()) {
      moves_.add(next_move(Move::Kind::plain), observation, distribution_, action_, allowed);
      moves_.moves.back().log_probability = distribution_.likelihood(given, action_).log_probability;
    }
    return distribution_.hand_out(action_);
  }

  std::span<const float> outputs(std::span<const float> observation) override {
    require(!pass_.training && !part_.snapshot, "outputs: ppo learns only from `act` and `choose`");
    stop_if_out_of_moves(observation);
    see(observation);
    // Other agents share the network's buffer.
    const std::span<const float> shared = policy_.outputs(part_.weights, observation, state_);
    outputs_.assign(shared.begin(), shared.end());
    return outputs_;
  }

  void reward(double amount) override {
    total_ += amount;
    if (moves_.size() > 0) moves_.moves[moves_.size() - (is_cut_off_ ? 2 : 1)].reward += static_cast<float>(amount);
  }

  void cut_off(std::span<const float> observation) override {
    see(observation);
    is_cut_off_ = true;
    if (moves_.size() > 0) moves_.add(next_move(Move::Kind::cut_off), observation, distribution_);
  }

  [[nodiscard]] const Part& part() const { return part_; }
  [[nodiscard]] double total() const { return is_finite_ ? total_ : NAN; }

  const Moves& finish() {
    if (moves_.size() > 0 && !is_cut_off_) moves_.moves.back().kind = Move::Kind::last;
    return moves_;
  }

 private:
  [[nodiscard]] bool learns() const { return pass_.training && !part_.snapshot; }
  /// Its moves are handed over together, so they need no number for the agent.
  [[nodiscard]] Move next_move(Move::Kind kind) const { return {kind, 0, moves_.size(), pass_.step - 1}; }

  void stop_if_out_of_moves(std::span<const float> observation) {
    if (part_.moves_left-- > 0) return;
    cut_off(observation);
    throw OutOfMoves();  // NOLINT(*-exception-baseclass,*-std-exception-*): a host's handlers should let it pass
  }

  void see(std::span<const float> observation) {
    throw_if_stopped(pass_.stop);
    require(!is_cut_off_, "an agent that has been cut off cannot go on; add another");
    check_observation(policy_.policy, observation);
    is_finite_ &= all_finite(observation);
  }

  Part part_;
  ActorCritic& policy_;
  /// Its own, since the action that it hands out must last while other agents act.
  Distribution distribution_;
  const Pass& pass_;
  Random random_;
  std::vector<float> state_;
  std::vector<float> action_;
  std::vector<float> outputs_;
  Moves moves_;
  double total_ = 0;
  bool is_cut_off_ = false;
  bool is_finite_ = true;
};

class PlayingEpisode final : public Episode {
 public:
  PlayingEpisode(const PpoOptions& options, Policies& policies, Pass& pass, const Training* training)
      : options_(options), policies_(policies), pass_(pass), training_(training), random_(pass.random()) {}

  Agent& add_agent(std::string_view name) override {
    const std::size_t policy = find_policy(options_.policies, name);
    return add({policy, policies_.range(policy).of(pass_.weights)});
  }

  Agent& add_opponent(std::string_view name) override {
    const std::size_t policy = find_policy(options_.policies, name);
    if (training_ == nullptr) return add({policy, {}, 0});
    // All of an episode's opponents of one policy are the same snapshot, as a team would be.
    Random random = for_agents_.fork(~policy);
    const PolicyProgress& progress = training_->carried.policies[policy];
    const std::size_t snapshot = draw_opponent(progress, random);
    return add({policy, progress.snapshots[snapshot].weights, snapshot});
  }

  Random& random() override { return random_; }
  [[nodiscard]] const Hyperparameters& hyperparameters() const override { return pass_.hyperparameters; }
  void record(const std::string& name, double value) override { pass_.records[name].add(value); }

  double finish() {
    Summary learners;
    std::map<std::pair<std::size_t, std::size_t>, Summary> opponents;
    for (PlayingAgent& agent : agents_) {
      const auto& [policy, weights, snapshot, moves_left] = agent.part();
      (snapshot ? opponents[{policy, *snapshot}] : learners).add(agent.total());
      if (snapshot) continue;
      if (policies_.size() > 1) record(options_.policies[policy].name + ".return", agent.total());
      if (training_ != nullptr) training_->experience.moves[policy].append(agent.finish());
    }
    require(learners.count > 0, "ppo: an episode added no agent, opponents aside");
    record("return", learners.mean());
    for (const auto& [who, returns] : opponents) {
      const double lead = learners.mean() - returns.mean();
      record("wins", lead > 0 ? 1 : 0);
      record("losses", lead < 0 ? 1 : 0);
      if (training_ != nullptr)
        training_->experience.games.push_back({who.first, who.second, lead == 0 ? 0.5 : static_cast<double>(lead > 0)});
    }
    return learners.mean();
  }

 private:
  Agent& add(PlayingAgent::Part part) {
    part.moves_left = options_.max_moves;
    return agents_.emplace_back(part, policies_[part.policy], pass_, for_agents_.fork(agents_.size()));
  }

  const PpoOptions& options_;
  Policies& policies_;
  Pass& pass_;
  const Training* training_;
  Random random_;
  /// Agents draw apart from the world, so that it goes the same way for all who act alike.
  Random for_agents_ = random_;
  std::deque<PlayingAgent> agents_;
};

}  // namespace

double play_episode(const PpoOptions& options, Policies& policies, Pass& pass, const Training* training) {
  PlayingEpisode episode(options, policies, pass, training);
  try {
    options.play(episode);
  } catch (const OutOfMoves&) {  // NOLINT(bugprone-empty-catch): the episode counts as far as it has come
  }
  return episode.finish();
}

}  // namespace troupe::rl
