#include "models/ppo/saved_policy.hpp"

#include "models/description.hpp"
#include "models/saved_json.hpp"
#include "troupe/ppo.hpp"

namespace troupe {
namespace {

/// Null if there are none.
Json policies_in(const Notes& notes) {
  const std::optional<ModelDescription> description = ModelDescription::in(notes);
  if (!description || description->architecture.empty()) return {};
  return unless_damaged([&] { return parse_json(description->architecture).value("policies", Json()); });
}

Policy policy_of(const Json& saved) {
  const Shape shape = saved.at("shape");
  return {.name = saved.at("name"),
          .inputs = element_count(shape),
          .layers = layers_from(to_line(saved.at("actor"))),
          .actions = {saved.at("choices"), saved.at("low"), saved.at("high")},
          .memory = saved.at("memory"),
          .critic = layers_from(to_line(saved.at("critic"))),
          .shape = shape,
          .normalizes = saved.at("normalizes")};
}

}  // namespace

std::string rl::describe_policies(const Policies& policies) {
  Json all = Json::array();
  for (std::size_t i = 0; i < policies.size(); ++i) {
    const Policy& policy = policies[i].policy;
    const auto& [choices, low, high] = policies[i].distribution.actions();
    all.push_back({{"name", policy.name},
                   {"shape", policy.shape},
                   {"choices", choices},
                   {"low", low},
                   {"high", high},
                   {"memory", policy.memory},
                   {"normalizes", policy.normalizes},
                   {"actor", parse_json(policies[i].actor.spec().architecture)},
                   {"critic", parse_json(policies[i].critic.spec().architecture)}});
  }
  return to_line({{"policies", all}});
}

bool rl::has_policies(const Notes& notes) { return !policies_in(notes).is_null(); }

Policy saved_policy(const Weights& weights, std::string_view name) {
  const Json all = policies_in(weights.notes());
  require(!all.is_null(), "the weights do not come from ppo");
  return unless_damaged([&] {
    std::vector<std::string> names;
    for (const Json& saved : all) {
      if (names.emplace_back(saved.at("name")) == name || (name.empty() && all.size() == 1)) return policy_of(saved);
    }
    reject("the weights have the policies \"{}\"; name one of them", fmt::join(names, "\", \""));
  });
}

}  // namespace troupe
