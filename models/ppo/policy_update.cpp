#include "models/ppo/policy_update.hpp"

#include <cmath>

#include "core/check.hpp"
#include "core/vector_math.hpp"

namespace troupe::rl {
namespace {

/// Of the values in those rows.
std::vector<float> in_rows(std::span<const float> values, const Rollout& rollout,
                           std::span<const std::size_t> sequences) {
  Gathered gathered;
  gathered.gather(rollout, sequences, values, {});
  return std::move(gathered.inputs);
}

}  // namespace

PolicyUpdate::PolicyUpdate(const PpoOptions& options, const RolloutModel::Learning& learning, ActorCritic& policy,
                           Range range, const Moves& moves, PolicyProgress& progress)
    : options_(options),
      learning_(learning),
      policy_(policy),
      range_(range),
      progress_(progress),
      rollout_(moves, progress, policy.policy.memory > 0 ? options.sequence : 1),
      inputs_(rollout_.moves.observations.size()) {
  std::size_t rows = 0;
  for (std::size_t i = 0; i < rollout_.sequences.size(); ++i) {
    if (!rollout_.sequences[i].is_learnt_from) continue;
    learnt_from_.push_back(i);
    rows += rollout_.sequences[i].rows.size();
  }
  const std::span<float> moments = policy.observations.of(weights_);
  standardize(moments, rollout_.moves.observations, inputs_);
  weigh_old_moves();
  unrolled_[1] = rollout_.unroll(policy.critic, 1, policy.critic_weights.of(weights_).data(), inputs_);
  rollout_.leave_open(progress, unrolled_);
  if (!has_moves()) return;
  updates_ = std::clamp<std::size_t>((rows + (learning.batch / 2)) / learning.batch, 1, learnt_from_.size());
  if (Moments{policy.returns.of(weights_)}.count() == 0) has_feedback_ = guess_first_value();
  if (has_feedback_) {
    estimate_advantages();
    normalize_targets();
  }
  // Before the passes, so that the networks are fitted to what they will see.
  if (!moments.empty()) {
    add_rows({moments}, rollout_.moves.observations, INFINITY);
    standardize(moments, rollout_.moves.observations, inputs_);
  }
  if (!has_feedback_) seek_novelty();
  std::array<float, 3> spread{};
  add_rows({spread}, in_rows(advantages_, rollout_, learnt_from_), 0);
  for (float& advantage : advantages_) advantage = (advantage - spread[0]) / spread[1];
}

// An untrained critic gives every observation the returns' mean. That starts as the one value which fits the rewards on
// average, so that a reward which all moves get does not drown the rest.
bool PolicyUpdate::guess_first_value() {
  Summary rewards;
  double endings = 0;
  for (const Move& move : rollout_.moves.moves) {
    if (move.has_action()) rewards.add(move.reward);
    endings += move.kind == Move::Kind::last ? 1 : 0;
  }
  const double fading = 1 - (options_.discount * (1 - (endings / static_cast<double>(rewards.count))));
  Moments{policy_.returns.of(weights_)}.means()[0] = fading > 0 ? static_cast<float>(rewards.mean() / fading) : 0;
  return rewards.min != rewards.max || (rewards.max != 0 && endings > 0);
}

// While all moves earn the same, the policy is drawn to observations far from the usual ones, as if those were paid.
// Moves at random may never find a first reward.
void PolicyUpdate::seek_novelty() {
  const std::size_t width = policy_.policy.inputs;
  std::vector<float> novelty(rollout_.moves.size());
  for (std::size_t row = 0; policy_.policy.normalizes && row < novelty.size(); ++row)
    novelty[row] = static_cast<float>(std::sqrt(sum_of_squares(std::span(inputs_).subspan(row * width, width))));
  advantages_.resize(novelty.size());
  for (const Rollout::Trajectory& trajectory : rollout_.trajectories) {
    double gain = 0;
    for (std::size_t row = trajectory.rows.end - 1; row-- > trajectory.rows.begin;) {
      gain = novelty[row + 1] - novelty[row] + (options_.discount * options_.lambda * gain);
      advantages_[row] = static_cast<float>(gain);
    }
  }
}

Distribution::Parameters PolicyUpdate::parameters(std::size_t row, std::span<const float> outputs) const {
  return {outputs, policy_.log_deviations.of(weights_), rollout_.moves.mask(row)};
}

// As in decoupled PPO (Hilton et al., 2022), a step is clipped around the weights that it began with, and a move that
// older ones chose gets an importance weight. V-trace (Espeholt et al., 2018) limits that to 1.
void PolicyUpdate::weigh_old_moves() {
  const Moves& moves = rollout_.moves;
  const auto is_old = [this](const Move& move) { return move.has_action() && move.step + 1 != learning_.step; };
  if (policy_.policy.memory > 0 || std::ranges::any_of(moves.moves, is_old))
    unrolled_[0] = rollout_.unroll(policy_.actor, 0, weights_.data(), inputs_);
  const std::size_t width = policy_.actor.outputs();
  for (std::size_t row = 0; row < moves.size(); ++row) {
    float now = moves.moves[row].log_probability;
    if (is_old(moves.moves[row])) {
      const std::span<const float> outputs = std::span(unrolled_[0].outputs).subspan(row * width, width);
      now = policy_.distribution.likelihood(parameters(row, outputs), moves.action(row)).log_probability;
    }
    log_probabilities_.push_back(now);
    importances_.push_back(std::exp(std::min(now - moves.moves[row].log_probability, 0.0F)));
  }
}

// Generalized advantage estimation (Schulman et al., 2016), which with importance weights is V-trace.
void PolicyUpdate::estimate_advantages() {
  const Moments returns{policy_.returns.of(weights_)};
  advantages_.resize(rollout_.moves.size());
  targets_.resize(rollout_.moves.size());
  for (const Rollout::Trajectory& trajectory : rollout_.trajectories) {
    double next_value = 0;
    double next_gain = 0;
    for (std::size_t row = trajectory.rows.end; row-- > trajectory.rows.begin;) {
      const Move& move = rollout_.moves.moves[row];
      const double value =
          (static_cast<double>(unrolled_[1].outputs[row]) * returns.deviations()[0]) + returns.means()[0];
      if (row + 1 < trajectory.rows.end || move.kind == Move::Kind::last) {
        const double advantage =
            move.reward + (options_.discount * (next_value + (options_.lambda * next_gain))) - value;
        next_gain = importances_[row] * advantage;
        advantages_[row] = static_cast<float>(advantage);
        targets_[row] = static_cast<float>(value + next_gain);
      }
      next_value = value;
    }
  }
}

// The critic learns standardized returns, so the rewards' scale does not matter. When their moments move, its last
// layer is changed so that its values stay (van Hasselt et al., 2016).
void PolicyUpdate::normalize_targets() {
  constexpr double remembered_steps = 9;
  const Moments returns{policy_.returns.of(weights_)};
  const float mean = returns.means()[0];
  const float deviation = returns.deviations()[0];
  const bool is_first = returns.count() == 0;
  const std::vector<float> fresh = in_rows(targets_, rollout_, learnt_from_);
  add_rows(returns, fresh, remembered_steps * static_cast<double>(fresh.size()));
  const float scale = 1 / returns.deviations()[0];
  if (!is_first)
    policy_.critic.rescale_outputs(policy_.critic_weights.of(weights_), deviation * scale,
                                   (mean - returns.means()[0]) * scale);
  for (float& target : targets_) target = (target - returns.means()[0]) * scale;
}

bool PolicyUpdate::train(PolicyNetwork& network, std::size_t which, Range own, Random& random, const Loss& loss) {
  std::vector<std::size_t> order = learnt_from_;
  std::vector<float> gradient(own.size());
  Gathered batch;
  const PolicyNetwork::Grads grads = [&](std::span<const float> outputs, std::span<float> result) {
    loss(batch.rows, outputs, result, gradient);
  };
  for (std::uint64_t update = 0; update < options_.passes * updates_; ++update) {
    throw_if_stopped(learning_.stop);
    if (update % updates_ == 0) {
      // std::shuffle differs between standard libraries.
      for (std::size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random.below(i)]);
      which == 0 ? void(divergence_ = clipped_ = entropy_ = {}) : void(value_loss_ = {});
    }
    const Range part = Range{0, order.size()}.part(update % updates_, updates_);
    batch.gather(rollout_, part.of(std::span(order)), inputs_, unrolled_.at(which).states);
    network.backward(own.of(weights_).data(), batch.inputs, {batch.lengths, batch.states}, grads, gradient.data());
    if (!learning_.update({range_.begin + own.begin, range_.begin + own.end}, gradient, progress_.updates + update + 1,
                          which == 0 ? progress_.rate_share : 1))
      return false;
  }
  return true;
}

bool PolicyUpdate::train_actor(Random random) {
  const Distribution& distribution = policy_.distribution;
  const auto clip = static_cast<float>(options_.clip);
  const auto loss = [&](auto rows, std::span<const float> outputs, std::span<float> grads, std::span<float> gradient) {
    const std::size_t width = distribution.outputs();
    const float share = 1 / static_cast<float>(rows.size());
    const std::span<float> of_deviations = policy_.log_deviations.of(gradient);
    std::ranges::fill(of_deviations, 0.0F);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const std::size_t row = rows[i];
      const Distribution::Parameters given = parameters(row, outputs.subspan(i * width, width));
      const std::span<const float> action = rollout_.moves.action(row);
      const auto [log_probability, entropy] = distribution.likelihood(given, action);
      // The limit keeps the ratio finite where the normalization has just moved far.
      const float log_ratio = std::min(log_probability - log_probabilities_[row], 20.0F);
      const float ratio = std::exp(log_ratio);
      const bool is_clipped = advantages_[row] > 0 ? ratio > 1 + clip : ratio < 1 - clip;
      const float by_log_probability = is_clipped ? 0 : -share * importances_[row] * advantages_[row] * ratio;
      distribution.grads(given, action, {by_log_probability, -share * static_cast<float>(options_.entropy)},
                         grads.subspan(i * width, width), of_deviations);
      divergence_.add(ratio - 1 - log_ratio);
      clipped_.add(is_clipped ? 1 : 0);
      entropy_.add(entropy);
    }
  };
  return train(policy_.actor, 0, {0, policy_.log_deviations.end}, random, loss);
}

bool PolicyUpdate::train_critic(Random random) {
  if (!has_feedback_) return true;
  const auto loss = [&](auto rows, std::span<const float> values, std::span<float> grads, auto /*gradient*/) {
    for (std::size_t i = 0; i < rows.size(); ++i) {
      const float error = values[i] - targets_[rows[i]];
      grads[i] = error / static_cast<float>(rows.size());
      value_loss_.add(error * error / 2);
    }
  };
  return train(policy_.critic, 1, policy_.critic_weights, random, loss);
}

void PolicyUpdate::finish(const std::string& prefix, Records& records) {
  progress_.updates += updates_ * options_.passes;
  // As actions grow certain, the same rate moves their probabilities ever further, until the policy falls apart.
  constexpr double factor = 1.5;
  constexpr double least_share = 1e-3;
  double& share = progress_.rate_share;
  if (divergence_.mean() > options_.target_kl) share = std::max(share / factor, least_share);
  if (divergence_.mean() < options_.target_kl / 2) share = std::min(share * factor, 1.0);
  if (options_.target_kl == 0) share = 1;
  for (const auto& [name, summary] :
       {std::pair{"kl", divergence_}, {"clipped", clipped_}, {"entropy", entropy_}, {"value_loss", value_loss_}})
    if (summary.count > 0) records[prefix + name].add(summary.mean());
}

}  // namespace troupe::rl
