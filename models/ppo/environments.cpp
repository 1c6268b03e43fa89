#include "models/ppo/environments.hpp"

#include <cmath>
#include <valarray>

#include "core/check.hpp"
#include "core/vector_math.hpp"

namespace troupe::rl {

/// One environment, in the middle of an episode.
class Environments::Running {
 public:
  Running(const PpoOptions& options, ActorCritic& policy)
      : state(policy.actor.state_size()),
        environment_(options.environment()),
        distribution_(policy.distribution),
        max_moves_(options.max_moves),
        observation_(policy.policy.inputs),
        allowed_(distribution_.options()) {
    require(environment_ != nullptr, "ppo: the factory of environments returned nothing");
  }

  [[nodiscard]] const std::optional<EpisodeSoFar>& episode() const { return episode_; }
  [[nodiscard]] std::uint64_t moves() const { return episode_->actions.size() / distribution_.action_size(); }
  [[nodiscard]] std::span<const float> observation() const { return observation_; }
  [[nodiscard]] Mask allowed() const { return std::span(std::begin(allowed_), allowed_.size()); }
  [[nodiscard]] double total() const { return total_; }
  [[nodiscard]] bool is_finite() const { return std::isfinite(total_) && all_finite(observation_); }

  void reset(std::uint64_t seed) {
    episode_.reset();
    random_ = Random(seed);
    total_ = 0;
    std::ranges::fill(state, 0.0F);
    std::ranges::fill(observation_, 0.0F);
    environment_->reset(to_fill(), random_);
    episode_ = {seed};
  }

  Outcome step(std::span<const float> action) {
    // If it throws, nothing is known of its state.
    std::optional<EpisodeSoFar> episode;
    episode.swap(episode_);
    Outcome outcome = environment_->step(distribution_.hand_out(action), to_fill(), random_);
    episode_.swap(episode);
    episode_->actions.insert(episode_->actions.end(), action.begin(), action.end());
    total_ += outcome.reward;
    outcome.cut_off |= moves() >= max_moves_;
    // What it shows after the end is never used.
    if (outcome.ended) std::ranges::fill(observation_, 0.0F);
    return outcome;
  }

  /// Plays the episode again, unless it is there already. Returns false if it goes another way.
  bool go_to(const EpisodeSoFar& wanted) {
    if (episode_ == wanted) return true;
    reset(wanted.seed);
    for (std::size_t size = distribution_.action_size(), first = 0; first < wanted.actions.size(); first += size) {
      const std::span<const float> action = std::span(wanted.actions).subspan(first, size);
      if (!distribution_.is_possible(action, allowed())) return false;
      if (const Outcome outcome = step(action); outcome.ended || outcome.cut_off) return false;
    }
    return true;
  }

  void record(Records& records) const {
    records["return"].add(total_);
    records["episode_length"].add(static_cast<double>(moves()));
    environment_->record(records);
  }

  /// The policy's memory.
  std::vector<float> state;

 private:
  Observation to_fill() {
    allowed_ = true;
    return {observation_, {std::begin(allowed_), allowed_.size()}};
  }

  std::unique_ptr<Environment> environment_;
  Distribution& distribution_;
  std::uint64_t max_moves_;
  std::optional<EpisodeSoFar> episode_;
  Random random_;
  double total_ = 0;
  std::vector<float> observation_;
  std::valarray<bool> allowed_;
};

Environments::Environments(const PpoOptions& options, ActorCritic& policy) : options_(options), policy_(policy) {}
Environments::~Environments() = default;

Environments::Running& Environments::own(std::map<std::uint64_t, Running>& among, std::uint64_t index) {
  return among.try_emplace(index, options_, policy_).first->second;
}

std::span<const float> Environments::outputs(const Pass& pass, std::span<Running* const> environments) {
  throw_if_stopped(pass.stop);
  observations_.clear();
  states_.clear();
  for (const Running* each : environments) {
    observations_.insert(observations_.end(), each->observation().begin(), each->observation().end());
    states_.insert(states_.end(), each->state.begin(), each->state.end());
  }
  const std::span<const float> all = policy_.outputs(pass.weights, observations_, states_);
  for (std::size_t i = 0, size = policy_.actor.state_size(); size > 0 && i < environments.size(); ++i)
    std::copy_n(&states_[i * size], size, environments[i]->state.begin());
  return all;
}

double Environments::play(Pass& pass, const Carried& carried, Range environments, Experience& experience) {
  const Distribution& distribution = policy_.distribution;
  std::vector<Running*> running;
  for (std::uint64_t index = environments.begin; index < environments.end; ++index) {
    Running& each = *running.emplace_back(&own(training_, index));
    const EnvironmentProgress& before = experience.environments.emplace_back(
        index < carried.environments.size() ? carried.environments[index] : EnvironmentProgress());
    // The seed is drawn either way, so that later draws do not depend on it.
    const std::uint64_t seed = pass.random();
    before.episode&& each.go_to(*before.episode) ? void(each.state = carried.policies[0].agents.at(index).states[0])
                                                 : each.reset(seed);
  }

  Moves& moves = experience.moves[0];
  const auto move_of = [&](std::size_t i, Move::Kind kind) {
    return Move{kind, environments.begin + i, running[i]->moves(), pass.step - 1};
  };
  std::vector<float> action(distribution.action_size());
  std::vector<bool> has_finished(running.size());
  const auto step = [&](std::size_t i, std::span<const float> own_outputs) {
    Running& each = *running[i];
    const Distribution::Parameters given{own_outputs, policy_.log_deviations.of(pass.weights), each.allowed()};
    distribution.draw(given, &pass.random, action);
    moves.add(move_of(i, Move::Kind::plain), each.observation(), distribution, action, each.allowed());
    Move& move = moves.moves.back();
    move.log_probability = distribution.likelihood(given, action).log_probability;
    const Outcome outcome = each.step(action);
    move.reward = static_cast<float>(outcome.reward);
    if (!each.is_finite() || (!outcome.ended && !outcome.cut_off)) return;
    outcome.ended ? void(move.kind = Move::Kind::last)
                  : moves.add(move_of(i, Move::Kind::cut_off), each.observation(), distribution);
    each.record(pass.records);
    experience.environments[i].last_return = each.total();
    has_finished[i] = true;
    each.reset(pass.random());
  };
  const auto are_finite = [&] { return std::ranges::all_of(running, &Running::is_finite); };
  for (std::uint64_t turn = 0; turn < options_.rollout / options_.environments && are_finite(); ++turn) {
    const std::span<const float> all = outputs(pass, running);
    for (std::size_t i = 0; i < running.size(); ++i)
      step(i, all.subspan(i * distribution.outputs(), distribution.outputs()));
  }
  if (!are_finite()) return NAN;

  for (std::size_t i = 0; i < running.size(); ++i) {
    moves.add(move_of(i, Move::Kind::paused), running[i]->observation(), distribution);
    EnvironmentProgress& progress = experience.environments[i];
    progress.episode = running[i]->episode();
    // So that a step has a return even if it is shorter than an episode.
    if (!has_finished[i] && progress.last_return) pass.records["return"].add(*progress.last_return);
  }
  const Summary returns = pass.records.contains("return") ? pass.records["return"] : Summary();
  pass.weight = static_cast<double>(returns.count);
  return returns.sum;
}

double Environments::score(Pass& pass) {
  const Distribution& distribution = policy_.distribution;
  std::vector<Running*> running;
  for (std::uint64_t index = 0; index < pass.batch.size(); ++index)
    running.emplace_back(&own(scoring_, index))->reset(pass.random());
  std::vector<float> action(distribution.action_size());
  while (!running.empty()) {
    if (!std::ranges::all_of(running, &Running::is_finite)) return NAN;
    const std::span<const float> all = outputs(pass, running);
    for (std::size_t i = 0; i < running.size(); ++i) {
      const std::span<const float> own_outputs = all.subspan(i * distribution.outputs(), distribution.outputs());
      distribution.draw({own_outputs, {}, running[i]->allowed()}, nullptr, action);
      if (const Outcome outcome = running[i]->step(action); outcome.ended || outcome.cut_off)
        std::exchange(running[i], nullptr)->record(pass.records);
    }
    std::erase(running, nullptr);
  }
  return pass.records["return"].sum;
}

}  // namespace troupe::rl
