// The model that `ppo` makes: its checks, and which source of moves a call goes to.

#include <cmath>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/ppo/environments.hpp"
#include "models/ppo/episodes.hpp"
#include "models/ppo/learner.hpp"
#include "models/ppo/live_moves.hpp"
#include "models/ppo/saved_policy.hpp"

namespace troupe {
namespace rl {
namespace {

void for_each_tunable(auto& options, const auto& visit) {
  visit("model.passes", options.passes);
  visit("model.discount", options.discount);
  visit("model.lambda", options.lambda);
  visit("model.clip", options.clip);
  visit("model.entropy", options.entropy);
  visit("model.target_kl", options.target_kl);
}

PpoOptions checked(PpoOptions options) {
  constexpr std::uint64_t most_moves = 1U << 26U;
  require(!options.policies.empty(), "ppo: there is no policy");
  require(!options.environment || !options.play, "ppo: it takes an environment or a function to play, not both");
  require(!options.environment || options.policies.size() == 1,
          "ppo: an environment has one agent, and so one policy; use `play` for several");
  require(options.rollout > 0 && options.rollout <= most_moves, "ppo: rollout must be from 1 to {}", most_moves);
  require(options.environments > 0, "ppo: environments must be at least 1");
  require(!options.environment || options.rollout % options.environments == 0,
          "ppo: rollout is {}, which the {} environments cannot share equally", options.rollout, options.environments);
  require(options.max_moves > 0 && options.sequence > 0, "ppo: max_moves and sequence must be at least 1");
  require(options.self_play.every > 0 && options.self_play.snapshots > 0,
          "ppo: self_play.every and self_play.snapshots must be at least 1");
  for_each_tunable(options, check_rollout_setting);
  return options;
}

class PpoModel final : public RolloutModel {
 public:
  explicit PpoModel(const PpoOptions& options) : options_(checked(options)), policies_(options.policies) {}

  [[nodiscard]] ModelSpec spec() const override {
    ModelSpec spec{.scores = options_.scores, .architecture = describe_policies(policies_)};
    spec.scores["return"] = true;
    for (std::size_t i = 0; i < policies_.size(); ++i) {
      const ActorCritic& each = policies_[i];
      const std::string& name = spec.policies.emplace_back(each.policy.name);
      std::ranges::copy(each.tensors(), std::back_inserter(spec.tensors));
      for (const PolicyNetwork* network : {&each.actor, &each.critic})
        spec.settings.insert(network->spec().settings.begin(), network->spec().settings.end());
      const auto& [choices, low, high] = each.distribution.actions();
      spec.settings[name + ".actions"] =
          fmt::format("choices of [{}], and numbers from [{}] to [{}]", fmt::join(choices, ", "), fmt::join(low, ", "),
                      fmt::join(high, ", "));
      if (policies_.size() > 1) spec.scores[name + ".return"] = true;
    }
    for (const auto& [name, value] : tunables()) spec.settings[name.substr(name.find('.') + 1)] = fmt::to_string(value);
    for (const auto& [name, value] : {std::pair{"rollout", options_.rollout},
                                      {"environments", options_.environments},
                                      {"max_moves", options_.max_moves},
                                      {"sequence", options_.sequence},
                                      {"self_play.every", options_.self_play.every},
                                      {"self_play.snapshots", options_.self_play.snapshots},
                                      {"max_age", options_.max_age}})
      spec.settings[name] = fmt::to_string(value);
    return spec;
  }

  [[nodiscard]] Layout layout() const override {
    const std::uint64_t most = std::min(options_.environments, options_.rollout);
    return {options_.rollout, std::clamp<std::uint64_t>(std::bit_floor(most / 2), 1, 16),
            options_.environment ? most : options_.rollout, 8};
  }

  [[nodiscard]] Hyperparameters tunables() const override {
    Hyperparameters all;
    for_each_tunable(options_, [&](const char* name, double value) { all[name] = value; });
    return all;
  }

  void check(const Schema& schema) const override {
    if (schema.empty())
      return require(options_.environment || options_.play, "ppo: it has no environment, and nothing to play");
    const Schema wanted = LiveAgent::schema(options_.policies);
    require(schema == Batch(wanted).schema(),
            "ppo: its data is a stream with the columns of LiveAgent::schema, or `episodes`, but this has {}",
            to_text(schema));
  }

  void initialize(std::span<float> weights, Random& random) const override {
    for (std::size_t i = 0; i < policies_.size(); ++i) policies_[i].initialize(policies_.range(i).of(weights), random);
  }

  double score(Pass& pass) override {
    Experience unused{std::vector<Moves>(policies_.size())};
    if (!pass.batch.schema().empty()) return -read_live_moves(pass, policies_, options_.max_age, unused);
    if (options_.environment) return -environments_.score(pass);
    double loss = 0;
    for (std::size_t episode = 0; episode < pass.batch.size(); ++episode)
      loss -= play_episode(options_, policies_, pass, nullptr);
    return loss;
  }

  Played play(Pass& pass, const Floats& floats, std::uint64_t portion, std::uint64_t portions) override {
    Experience experience{.moves = std::vector<Moves>(policies_.size()), .seed = pass.random()};
    if (!pass.batch.schema().empty()) {
      const double loss = -read_live_moves(pass, policies_, options_.max_age, experience);
      return {as_floats(experience), pass.batch.size(), loss};
    }
    const Carried carried = carried_in(floats, pass.step, policies_.size());
    Played played = options_.environment ? play_environments(pass, {carried, experience},
                                                             Range{0, options_.environments}.part(portion, portions))
                                         : play_episodes(pass, {carried, experience});
    played.experience = as_floats(experience);
    return played;
  }

  [[nodiscard]] Learnt learn(const Learning& learning) const override {
    PpoOptions now = options_;
    for_each_tunable(now, [&]<class Number>(const char* name, Number& value) {
      if (learning.hyperparameters.contains(name)) value = static_cast<Number>(learning.hyperparameters.at(name));
    });
    return rl::learn(now, learning);
  }

 private:
  Played play_environments(Pass& pass, const Training& training, Range own) {
    return {.moves = own.size() * (options_.rollout / options_.environments),
            .loss = -environments_.play(pass, training.carried, own, training.experience)};
  }

  Played play_episodes(Pass& pass, const Training& training) {
    Played played;
    std::vector<std::size_t> counted(policies_.size());
    // The bound on episodes is for those in which no agent gets to move.
    for (pass.weight = 0; std::max(played.moves, static_cast<std::uint64_t>(pass.weight)) < pass.batch.size();
         ++pass.weight) {
      played.loss -= play_episode(options_, policies_, pass, &training);
      for (std::size_t i = 0; i < counted.size(); ++i) {
        const std::span<const Move> moves = training.experience.moves[i].moves;
        played.moves +=
            std::ranges::count_if(moves.subspan(std::exchange(counted[i], moves.size())), &Move::has_action);
      }
    }
    return played;
  }

  PpoOptions options_;
  Policies policies_;
  Environments environments_{options_, policies_[0]};
};

}  // namespace

std::size_t find_policy(const std::vector<Policy>& policies, std::string_view name) {
  const auto found = std::ranges::find(policies, name, &Policy::name);
  require(found != policies.end(), "there is no policy \"{}\"", name);
  return found - policies.begin();
}

}  // namespace rl

double RolloutModel::gradient(Pass& /*pass*/, std::span<float> /*gradient*/) {
  reject("ppo has no single gradient: it learns in a job with the topology Sync or Population");
}

void check_rollout_setting(const std::string& name, double value) {
  constexpr double most_passes = 1000;
  require(value >= 0 && std::isfinite(value), "{} must be finite and at least 0, not {}", name, value);
  if (name == "model.discount" || name == "model.lambda")
    require(value <= 1, "{} must be at most 1, not {}", name, value);
  if (name == "model.clip") require(value > 0, "{} must be above 0", name);
  if (name == "model.passes")
    require(value >= 1 && value <= most_passes && value == std::floor(value),
            "{} must be a whole number from 1 to {}, not {}", name, most_passes, value);
}

ModelFactory ppo(PpoOptions options) {
  return [options = std::move(options)] { return std::make_unique<rl::PpoModel>(options); };
}

}  // namespace troupe
