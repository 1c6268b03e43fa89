#include "troupe/result.hpp"

#include "core/check.hpp"
#include "core/json.hpp"

namespace troupe {

std::string_view to_string(StopReason reason) {
  switch (reason) {
    case StopReason::finished: return "finished";
    case StopReason::early_stopping: return "early_stopping";
    case StopReason::non_finite: return "non_finite";
    case StopReason::cancelled: return "cancelled";
    case StopReason::failed: break;
  }
  return "failed";
}

double Scores::operator[](std::string_view name) const {
  const auto found = values.find(std::string(name));
  require(found != values.end(), "scores: \"{}\" is not reported", name);
  return found->second;
}

double Evaluation::operator[](std::string_view name) const {
  constexpr std::string_view prefix = "train_";
  if (name == "train_loss") return train_loss;
  const auto record = name.starts_with(prefix) ? records.find(std::string(name.substr(prefix.size()))) : records.end();
  return record != records.end() ? record->second.mean() : validation[name];
}

std::string name_of(const Standing& standing) {
  std::string name = fmt::to_string(standing.member);
  for (const auto& [key, value] : standing.settings) name += fmt::format(" {}={:.4g}", key, value);
  return name;
}

std::string to_json(const Scores& scores) { return to_line(json_of(scores)); }

std::string to_json(const Result& result) {
  Json json = {{"stop", json_of(result.stop)},
               {"steps", result.steps},
               {"epochs", result.epochs},
               {"samples", result.samples},
               {"skipped_steps", result.skipped_steps},
               {"skipped_samples", result.skipped_samples},
               {"unreadable_samples", result.unreadable_samples},
               {"lost_samples", result.lost_samples},
               {"lost_updates", result.lost_updates},
               {"repeated_steps", result.repeated_steps},
               {"dropped_events", result.dropped_events},
               {"bytes_sent", result.bytes_sent},
               {"train_seconds", result.train_seconds},
               {"nodes", json_of(result.nodes)}};
  if (result.validation) json["validation"] = json_of(*result.validation);
  if (result.test) json["test"] = json_of(*result.test);
  if (result.best) json["best"] = json_of(*result.best);
  if (!result.lineage.empty()) json["lineage"] = json_of(result.lineage);
  for (const Standing& standing : result.leaderboard) json["leaderboard"].push_back(json_of(standing));
  json["evaluations"] = Json::array();
  for (const Evaluation& evaluation : result.evaluations) json["evaluations"].push_back(json_of(evaluation));
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace troupe
