#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>

#include "core/check.hpp"
#include "models/policies/reinforce.hpp"

namespace troupe {
namespace {

class ReinforceAgent final : public Agent {
 public:
  ReinforceAgent(ReinforcePolicy& policy, const Pass& pass, Random random)
      : policy_(policy), pass_(pass), random_(random) {}

  std::size_t act(std::span<const float> observation) override {
    std::array<float, 1> action{};
    policy_.distribution().draw({compute(observation)}, pass_.training ? &random_ : nullptr, action);
    if (pass_.training) {
      moves_.inputs.insert(moves_.inputs.end(), observation.begin(), observation.end());
      moves_.actions.push_back(action[0]);
      moves_.advantages.push_back(0);
    }
    return static_cast<std::size_t>(action[0]);
  }

  // Other agents share the network's buffer.
  std::span<const float> outputs(std::span<const float> observation) override {
    const std::span<const float> shared = compute(observation);
    outputs_.assign(shared.begin(), shared.end());
    return outputs_;
  }

  void reward(double amount) override {
    total_ += amount;
    if (!moves_.advantages.empty()) moves_.advantages.back() += static_cast<float>(amount);
  }

  [[nodiscard]] const ReinforcePolicy& policy() const { return policy_; }
  [[nodiscard]] double total() const { return total_; }

  /// Each with its discounted return.
  void hand_over(float discount, WeighedMoves& all) {
    require(!pass_.training || outputs_.empty() || !moves_.actions.empty(),
            "simulator: a gradient comes only from `act`; an agent that uses `outputs` alone needs Evolution or "
            "Truncation");
    std::vector<float>& rewards = moves_.advantages;
    for (std::size_t i = rewards.size(); i-- > 1;) rewards[i - 1] += discount * rewards[i];
    std::ranges::copy(moves_.inputs, std::back_inserter(all.inputs));
    std::ranges::copy(moves_.actions, std::back_inserter(all.actions));
    std::ranges::copy(rewards, std::back_inserter(all.advantages));
  }

 private:
  std::span<const float> compute(std::span<const float> observation) {
    throw_if_stopped(pass_.stop);
    return policy_.outputs(pass_, observation);
  }

  ReinforcePolicy& policy_;
  const Pass& pass_;
  Random random_;
  WeighedMoves moves_;
  std::vector<float> outputs_;
  double total_ = 0;
};

class ReinforceEpisode final : public Episode {
 public:
  ReinforceEpisode(std::deque<ReinforcePolicy>& policies, Pass& pass, Random random)
      : policies_(policies), pass_(pass), random_(random) {}

  // Agents draw apart from the environment, so that it goes the same way for all who act alike.
  Agent& add_agent(std::string_view policy) override {
    const auto found = std::ranges::find(policies_, policy, &ReinforcePolicy::name);
    require(found != policies_.end(), "add_agent: there is no policy \"{}\"", policy);
    return agents_.emplace_back(*found, pass_, random_.fork(agents_.size()));
  }
  Random& random() override { return random_; }
  [[nodiscard]] const Hyperparameters& hyperparameters() const override { return pass_.hyperparameters; }
  void record(const std::string& name, double value) override { pass_.records[name].add(value); }

  std::deque<ReinforceAgent>& agents() { return agents_; }

 private:
  std::deque<ReinforcePolicy>& policies_;
  Pass& pass_;
  Random random_;
  std::deque<ReinforceAgent> agents_;
};

void standardize_returns(std::vector<float>& values) {
  // One value would always become 0.
  if (values.size() < 2) return;
  const auto count = static_cast<double>(values.size());
  const double mean = std::accumulate(values.begin(), values.end(), 0.0) / count;
  double squares = 0;
  for (const float value : values) squares += (value - mean) * (value - mean);
  for (float& value : values) value = static_cast<float>((value - mean) / (std::sqrt(squares / count) + 1e-8));
}

class Simulator final : public ReinforceModel {
 public:
  explicit Simulator(const SimulatorOptions& options)
      : ReinforceModel(options.policies, options.entropy), options_(options) {
    require(options.play != nullptr, "simulator: it has nothing to play");
    require(options.discount >= 0 && options.discount <= 1, "simulator: the discount must be from 0 to 1");
  }

  [[nodiscard]] ModelSpec spec() const override {
    ModelSpec spec = ReinforceModel::spec();
    spec.settings["discount"] = fmt::to_string(options_.discount);
    spec.scores = options_.scores;
    spec.scores["return"] = true;
    for (std::size_t i = 0; spec.policies.size() > 1 && i < spec.policies.size(); ++i)
      spec.scores[spec.policies[i] + ".return"] = true;
    return spec;
  }

  double gradient(Pass& pass, std::span<float> gradient) override {
    std::map<std::string, WeighedMoves> moves;
    for (auto& [name, weight] : pass.policy_weights) weight = 0;
    double loss = 0;
    for (std::size_t episode = 0; episode < pass.batch.size(); ++episode) loss -= play(pass, episode, moves);
    for (ReinforcePolicy& policy : policies()) {
      standardize_returns(moves[policy.name()].advantages);
      policy.learn(pass, moves[policy.name()], gradient);
    }
    return loss;
  }

 private:
  /// Returns the agents' mean return.
  double play(Pass& pass, std::size_t number, std::map<std::string, WeighedMoves>& moves) {
    ReinforceEpisode episode(policies(), pass, pass.random.fork(number));
    options_.play(episode);
    require(!episode.agents().empty(), "simulator: an episode added no agent");
    Summary returns;
    for (ReinforceAgent& agent : episode.agents()) {
      const std::string& name = agent.policy().name();
      returns.add(agent.total());
      if (policies().size() > 1) pass.records[name + ".return"].add(agent.total());
      agent.hand_over(static_cast<float>(options_.discount), moves[name]);
      ++pass.policy_weights[name];
    }
    pass.records["return"].add(returns.mean());
    return returns.mean();
  }

  SimulatorOptions options_;
};

}  // namespace

Action Agent::choose(std::span<const float> /*observation*/, Mask /*allowed*/) {
  reject("choose: it needs the model ppo");
}
void Agent::cut_off(std::span<const float> /*observation*/) { reject("cut_off: it needs the model ppo"); }
Agent& Episode::add_opponent(std::string_view /*policy*/) { reject("add_opponent: it needs the model ppo"); }

ModelFactory simulator(SimulatorOptions options) {
  return [options = std::move(options)] { return std::make_unique<Simulator>(options); };
}

}  // namespace troupe
