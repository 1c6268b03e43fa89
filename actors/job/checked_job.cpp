#include "actors/job/checked_job.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

#include "core/check.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"

namespace troupe {

const Data& CheckedJob::data(Split split) const {
  if (split == Split::train) return job.train;
  return split == Split::validation ? job.validation : job.test;
}

bool CheckedJob::fits(const ModelState& state) const {
  const auto has_size = [this](const Floats& vector) { return vector.size() == size; };
  const std::span vectors =
      std::span(state.slots).first(plays_rollouts() ? std::min(slots, state.slots.size()) : state.slots.size());
  return has_size(state.weights) && std::ranges::all_of(vectors, has_size);
}

bool CheckedJob::has_listener(const std::string& name) const {
  return std::ranges::count(listeners, name, &ListenerSpec::name) > 0;
}

bool CheckedJob::wants_gradient_norms() const {
  return std::ranges::any_of(listeners, &ListenerSpec::wants_gradient_norms);
}

Settings CheckedJob::leaders_settings() const {
  std::vector<std::string> deciders;
  for (const ListenerSpec& listener : listeners) {
    if (listener.mode != ListenerMode::decide) continue;
    deciders.push_back(listener.name + (listener.settings.empty() ? "" : " (" + listener.settings + ")"));
  }
  const auto text_of = [](std::optional<std::uint64_t> limit) { return limit ? fmt::to_string(*limit) : "unset"; };
  return {{"epochs", text_of(job.epochs)},
          {"steps", text_of(job.steps)},
          {"model_file", job.model_file.empty() ? "unset" : "set"},
          {"the deciding listeners", fmt::format("{}", fmt::join(deciders, ", "))}};
}

Weights CheckedJob::as_weights(const Floats& values, std::uint64_t step, bool best) const {
  return weights_of(tensors, values, step).with_notes_of(noted).with_tables(best ? best_tables : latest_tables);
}

std::uint64_t CheckedJob::portions_of(std::uint64_t samples) const {
  if (spec.smallest_portion <= 1 || begun_by_0_1) return std::min(portions, samples);
  // A batch norm needs portions of their usual size.
  return std::clamp<std::uint64_t>(samples / (job.batch / portions), 1, portions);
}

std::map<std::string, bool> CheckedJob::reported() const {
  std::map<std::string, bool> names = {{"train_loss", false}};
  for (const auto& [name, higher_is_better] : spec.scores) names["train_" + name] = higher_is_better;
  if (!job.validation && !stream) return names;
  names["loss"] = false;
  names.insert(spec.scores.begin(), spec.scores.end());
  for (const auto& metric : metrics) names[metric->name()] = metric->higher_is_better();
  return names;
}

Records CheckedJob::all_records(Records recorded) const {
  for (const auto& [name, higher_is_better] : spec.scores) recorded.try_emplace(name);
  return recorded;
}

std::vector<double> CheckedJob::policy_scales(const LossSums& training) const {
  std::vector<double> scales;
  for (std::size_t i = 0; computes_gradients && i < policy_of.size(); ++i) {
    const auto own = training.policy_weights.find(policy_of[i]);
    const double weight = own == training.policy_weights.end() ? 0 : own->second;
    const double scale = weight > 0 ? formula::mean_scale(weight) / formula::mean_scale(training.weight) : 0;
    scales.push_back(policy_of[i].empty() ? 1 : scale);
  }
  return scales;
}

}  // namespace troupe
