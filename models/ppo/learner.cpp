#include "models/ppo/learner.hpp"

#include <atomic>

#include "core/tile_pool.hpp"
#include "core/vector_math.hpp"
#include "models/ppo/policies.hpp"
#include "models/ppo/policy_update.hpp"
#include "models/ppo/self_play.hpp"

namespace troupe::rl {
namespace {

Experience joined(std::span<const Floats> portions) {
  Experience all = experience_in(portions[0]);
  for (const Floats& portion : portions.subspan(1)) {
    Experience own = experience_in(portion);
    for (std::size_t policy = 0; policy < all.moves.size(); ++policy) all.moves[policy].append(own.moves.at(policy));
    std::ranges::move(own.environments, std::back_inserter(all.environments));
    std::ranges::copy(own.games, std::back_inserter(all.games));
  }
  return all;
}

/// Small networks each get a thread. Large ones take turns, so that all threads share their kernels' tiles. The bits
/// are the same either way.
bool trains_side_by_side(const Policies& policies, const RolloutModel::Learning& learning) {
  constexpr std::size_t terms_for_many_threads = std::size_t{1} << 24U;
  for (std::size_t i = 0; i < policies.size(); ++i) {
    if (policies[i].actor.has_host_layers() || policies[i].critic.has_host_layers()) return false;
  }
  return !learning.updates_by_host && (TilePool::idle_helpers() < 2 * policies.size() ||
                                       learning.weights.size() * learning.batch < terms_for_many_threads);
}

std::string prefix_of(const PpoOptions& options, std::size_t policy) {
  return options.policies.size() > 1 ? options.policies[policy].name + "." : "";
}

void follow_games(const PpoOptions& options, const Policies& policies, const RolloutModel::Learning& learning,
                  const std::vector<Game>& games, Carried& carried, Records& records) {
  for (const Game& game : games) rate(carried.policies.at(game.policy), game);
  for (std::size_t i = 0; i < policies.size(); ++i) {
    if (std::ranges::count(games, i, &Game::policy) == 0) continue;
    records[prefix_of(options, i) + "rating"].add(carried.policies[i].rating);
    for (const PastPolicy& snapshot : carried.policies[i].snapshots)
      records[prefix_of(options, i) + "opponent_rating"].add(snapshot.rating);
    take_snapshot(carried.policies[i], options.self_play, learning.step,
                  policies.range(i).of(learning.weights).first(policies[i].critic_weights.begin));
  }
}

}  // namespace

RolloutModel::Learnt learn(const PpoOptions& options, const RolloutModel::Learning& learning) {
  Policies policies(options.policies);
  Experience experience = joined(learning.experience);
  Carried carried = carried_in(learning.carried, learning.step, policies.size());
  std::deque<PolicyUpdate> updates;
  for (std::size_t i = 0; i < policies.size(); ++i) {
    std::erase_if(carried.policies[i].agents, [&](const auto& entry) {
      const Move& next = entry.second.next.moves.at(0);
      return next.has_action() && next.step + 1 + options.max_age < learning.step;
    });
    updates.emplace_back(options, learning, policies[i], policies.range(i), experience.moves.at(i),
                         carried.policies[i]);
    experience.moves[i] = {};
  }

  std::atomic<bool> is_finite = true;
  const auto train = [&](std::size_t network) {
    PolicyUpdate& update = updates[network / 2];
    const Random random = Random(experience.seed).fork(network);
    if (update.has_moves() && !(network % 2 == 0 ? update.train_actor(random) : update.train_critic(random)))
      is_finite = false;
  };
  if (trains_side_by_side(policies, learning)) {
    for_each_tile(2 * policies.size(), train);
  } else {
    for (std::size_t network = 0; network < 2 * policies.size(); ++network) train(network);
  }
  if (!is_finite || !all_finite(learning.weights)) return {.is_finite = false};

  Records records;
  for (std::size_t i = 0; i < policies.size(); ++i) {
    if (updates[i].has_moves()) updates[i].finish(prefix_of(options, i), records);
  }
  follow_games(options, policies, learning, experience.games, carried, records);
  carried.step = learning.step;
  carried.environments = std::move(experience.environments);
  return {as_floats(carried), std::move(records)};
}

}  // namespace troupe::rl
