#include <algorithm>

#include "core/check.hpp"
#include "core/text.hpp"
#include "models/policies/reinforce.hpp"

namespace troupe {
namespace {

class PolicyGradient final : public ReinforceModel {
 public:
  PolicyGradient(const std::vector<Policy>& policies, const PolicyGradientOptions& options)
      : ReinforceModel(policies, options.entropy), schema_(move_schema(policies)), max_age_(options.max_age) {}

  [[nodiscard]] ModelSpec spec() const override {
    ModelSpec spec = ReinforceModel::spec();
    spec.settings["max_age"] = fmt::to_string(max_age_);
    return spec;
  }

  void check(const Schema& schema) const override {
    require(std::ranges::all_of(schema_, [&](const Column& column) { return std::ranges::count(schema, column) == 1; }),
            "policy_gradient: it needs the columns {}, but the data has {}", to_text(schema_), to_text(schema));
  }

  double gradient(Pass& pass, std::span<float> gradient) override {
    const Batch& batch = pass.batch;
    const std::size_t width = schema_[0].shape[0];
    std::vector<WeighedMoves> moves(policies().size());
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const auto policy = static_cast<std::size_t>(batch.integers("policy")[i]);
      require(policy < moves.size(), "a move is of the policy {}, but there are {}", batch.integers("policy")[i],
              moves.size());
      // The weights in hand are those after the step before.
      const double age = static_cast<double>(pass.step) - 1 - static_cast<double>(batch.integers("step")[i]);
      pass.records["age"].add(age);
      if (age > static_cast<double>(max_age_)) continue;
      std::ranges::copy(batch.dense("input").subspan(i * width, policies()[policy].network().inputs()),
                        std::back_inserter(moves[policy].inputs));
      moves[policy].actions.push_back(static_cast<float>(batch.integers("action")[i]));
      moves[policy].advantages.push_back(batch.dense("advantage")[i]);
    }
    double loss = 0;
    pass.weight = 0;
    for (std::size_t policy = 0; policy < moves.size(); ++policy) {
      loss += policies()[policy].learn(pass, moves[policy], gradient);
      pass.weight += pass.policy_weights[policies()[policy].name()] = static_cast<double>(moves[policy].actions.size());
    }
    return loss;
  }

 private:
  Schema schema_;
  std::uint64_t max_age_;
};

}  // namespace

Schema move_schema(const std::vector<Policy>& policies) {
  std::size_t width = 1;
  for (const Policy& policy : policies) width = std::max(width, policy.inputs);
  constexpr auto integer = ColumnType::integer;
  return {{"input", ColumnType::dense, {width}},
          {"policy", integer},
          {"action", integer},
          {"step", integer},
          {"advantage"}};
}

ModelFactory policy_gradient(std::vector<Policy> policies, PolicyGradientOptions options) {
  return [policies = std::move(policies), options] { return std::make_unique<PolicyGradient>(policies, options); };
}

}  // namespace troupe
