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
  return name == "train_loss" ? train_loss : validation[name];
}

std::string to_json(const Scores& scores) { return to_line(json_of(scores)); }

std::string to_json(const Result& result) {
  Json json = {{"stop", json_of(result.stop)},
               {"steps", result.steps},
               {"epochs", result.epochs},
               {"samples", result.samples},
               {"skipped_steps", result.skipped_steps},
               {"skipped_samples", result.skipped_samples},
               {"lost_samples", result.lost_samples},
               {"lost_updates", result.lost_updates},
               {"repeated_steps", result.repeated_steps},
               {"dropped_events", result.dropped_events},
               {"train_seconds", result.train_seconds}};
  if (result.validation) json["validation"] = json_of(*result.validation);
  if (result.test) json["test"] = json_of(*result.test);
  if (result.best) json["best"] = json_of(*result.best);
  json["evaluations"] = Json::array();
  for (const Evaluation& evaluation : result.evaluations) json["evaluations"].push_back(json_of(evaluation));
  return json.dump(2, ' ', false, Json::error_handler_t::replace);
}

}  // namespace troupe
