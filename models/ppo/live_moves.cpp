// The moves of a game that owns its loop, as the rows of a stream.

#include "models/ppo/live_moves.hpp"

#include <cmath>
#include <random>

#include "core/check.hpp"
#include "core/vector_math.hpp"
#include "models/policies/player.hpp"
#include "troupe/ppo.hpp"

namespace troupe {
namespace {

using rl::Move;

/// Columns are as wide as the widest policy needs.
template <class AnyBatch>
auto row_in(AnyBatch& batch, std::string_view column, std::size_t row) {
  const auto all = batch.dense(column);
  return all.subspan(row * (all.size() / batch.size()), all.size() / batch.size());
}

}  // namespace

Schema LiveAgent::schema(const std::vector<Policy>& policies) {
  std::size_t inputs = 1;
  std::size_t action_size = 1;
  std::size_t options = 1;
  for (const Policy& policy : policies) {
    const PolicyRunner runner(policy);
    inputs = std::max(inputs, policy.inputs);
    action_size = std::max(action_size, runner.distribution().action_size());
    options = std::max(options, runner.distribution().options());
  }
  Schema columns = {{"input", ColumnType::dense, {inputs}},
                    {"action", ColumnType::dense, {action_size}},
                    {"allowed", ColumnType::dense, {options}}};
  for (const char* name : {"log_probability", "reward", "return"}) columns.push_back({name});
  for (const char* name : {"policy", "kind", "agent", "number", "step"}) columns.push_back({name, ColumnType::integer});
  return columns;
}

struct LiveAgent::State {
  State(const std::vector<Policy>& policies, std::size_t own, std::size_t moves)
      : policy(own),
        inputs(policies[own].inputs),
        runner(policies[own]),
        filling(schema(policies), moves),
        full(filling) {}

  /// Its reward and its kind may still change.
  void begin_move(std::span<const float> observation, std::uint64_t step) {
    finish_move(Move::Kind::plain);
    std::ranges::copy(observation, row_in(filling, "input", row).begin());
    filling.dense("reward")[row] = 0;
    for (const auto& [column, value] :
         {std::pair{"policy", policy}, {"agent", agent}, {"number", number++}, {"step", last_step = step}})
      filling.integers(column)[row] = static_cast<std::int64_t>(value);
    has_move = true;
  }

  void finish_move(Move::Kind kind) {
    if (!std::exchange(has_move, false)) return;
    filling.integers("kind")[row] = static_cast<std::int64_t>(kind);
    filling.dense("return")[row] = static_cast<float>(total);
    if (++row < filling.size()) return;
    std::swap(filling, full);
    row = 0;
    is_full = true;
  }

  void finish_episode(Move::Kind kind) {
    finish_move(kind);
    runner.forget();
    number = 0;
    total = 0;
  }

  std::uint64_t policy;
  std::size_t inputs;
  PolicyRunner runner;
  Batch filling;
  Batch full;
  std::size_t row = 0;
  bool has_move = false;
  bool is_full = false;
  /// At random, since agents on several nodes feed one learner.
  std::uint64_t agent = [] {
    std::random_device device;
    return std::uniform_int_distribution<std::uint64_t>()(device);
  }();
  std::uint64_t number = 0;
  std::uint64_t last_step = 0;
  double total = 0;
};

LiveAgent::LiveAgent(const std::vector<Policy>& policies, std::string_view policy, std::size_t moves) {
  require(moves >= 2, "LiveAgent: it hands over at least 2 moves at a time, not {}", moves);
  state_ = std::make_unique<State>(policies, rl::find_policy(policies, policy), moves);
}

LiveAgent::LiveAgent(LiveAgent&& other) noexcept = default;
LiveAgent& LiveAgent::operator=(LiveAgent&& other) noexcept = default;
LiveAgent::~LiveAgent() = default;

Action LiveAgent::draw(const Weights& weights, std::span<const float> observation, Random& random, Mask allowed) {
  State& own = *state_;
  const Distribution::Parameters given = own.runner.parameters(weights, observation, allowed);
  const Action action = own.runner.draw(given, &random);
  own.begin_move(observation, weights.step());
  std::ranges::copy(own.runner.action(), row_in(own.filling, "action", own.row).begin());
  const std::span<float> flags = row_in(own.filling, "allowed", own.row);
  for (std::size_t i = 0; i < flags.size(); ++i) flags[i] = i >= allowed.size() || allowed[i] != 0 ? 1 : 0;
  own.filling.dense("log_probability")[own.row] =
      own.runner.distribution().likelihood(given, own.runner.action()).log_probability;
  return action;
}

void LiveAgent::reward(double amount) {
  state_->total += amount;
  if (state_->has_move) state_->filling.dense("reward")[state_->row] += static_cast<float>(amount);
}

void LiveAgent::end() { state_->finish_episode(Move::Kind::last); }

void LiveAgent::cut_off(std::span<const float> observation) {
  require(observation.size() == state_->inputs, "cut_off: the policy takes {} inputs, not {}", state_->inputs,
          observation.size());
  if (state_->has_move) state_->begin_move(observation, state_->last_step);
  state_->finish_episode(Move::Kind::cut_off);
}

const Batch* LiveAgent::take_moves() { return std::exchange(state_->is_full, false) ? &state_->full : nullptr; }

double rl::read_live_moves(Pass& pass, const Policies& policies, std::uint64_t max_age, Experience& experience) {
  const Batch& batch = pass.batch;
  double rewards = 0;
  std::vector<std::uint8_t> allowed;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    const auto whole = [&](const char* column) { return static_cast<std::uint64_t>(batch.integers(column)[i]); };
    const std::uint64_t index = whole("policy");
    require(index < policies.size() && whole("kind") <= static_cast<std::uint64_t>(Move::Kind::cut_off),
            "ppo: the stream has a move that no LiveAgent of these policies wrote");
    const Move move{static_cast<Move::Kind>(whole("kind")), whole("agent"),          whole("number"), whole("step"),
                    batch.dense("log_probability")[i],      batch.dense("reward")[i]};
    const ActorCritic& policy = policies[index];
    const std::span<const float> observation = row_in(batch, "input", i).first(policy.policy.inputs);
    rewards += all_finite(observation) ? move.reward : NAN;
    // The weights in hand are those after the step before.
    const double age = static_cast<double>(pass.step) - 1 - static_cast<double>(move.step);
    pass.records["age"].add(age);
    if (move.has_action()) pass.records["reward"].add(move.reward);
    if (move.kind != Move::Kind::plain) {
      pass.records["return"].add(batch.dense("return")[i]);
      if (policies.size() > 1) pass.records[policy.policy.name + ".return"].add(batch.dense("return")[i]);
    }
    if (age > static_cast<double>(max_age)) continue;
    const Distribution& distribution = policy.distribution;
    const std::span<const float> action = row_in(batch, "action", i).first(distribution.action_size());
    allowed.clear();
    for (const float flag : row_in(batch, "allowed", i).first(distribution.options()))
      allowed.push_back(flag != 0 ? 1 : 0);
    require(!move.has_action() || distribution.is_possible(action, allowed),
            "ppo: the stream has an action that the policy \"{}\" cannot take", policy.policy.name);
    move.has_action() ? experience.moves[index].add(move, observation, distribution, action, allowed)
                      : experience.moves[index].add(move, observation, distribution);
  }
  return rewards;
}

}  // namespace troupe
