#include "core/json.hpp"

namespace troupe {

Json parse_json(std::string_view text) { return Json::parse(text); }

Json parse_json_or_discard(std::string_view text) { return Json::parse(text, nullptr, false); }

std::string to_line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

Json json_of(const Scores& scores) {
  Json json = {{"samples", scores.samples}};
  for (const auto& [name, value] : scores.values) json[name] = value;
  return json;
}

Json json_of(const Records& records) {
  Json json = Json::object();
  for (const auto& [name, each] : records)
    json[name] = {
        {"count", each.count}, {"sum", each.sum}, {"mean", each.mean()}, {"min", each.min}, {"max", each.max}};
  return json;
}

Json json_of(const Evaluation& evaluation) {
  Json json = {{"step", evaluation.step}, {"epoch", evaluation.epoch}, {"train_loss", evaluation.train_loss}};
  if (evaluation.validation.samples > 0) json.update(json_of(evaluation.validation));
  if (!evaluation.records.empty()) json["records"] = json_of(evaluation.records);
  if (evaluation.member) json["member"] = *evaluation.member;
  return json;
}

Json json_of(const Stop& stop) {
  Json json = {{"reason", to_string(stop.reason)}, {"detail", stop.detail}};
  if (!stop.actor.empty()) json.update({{"actor", stop.actor}, {"step", stop.step}});
  return json;
}

Json json_of(const std::vector<NodeReport>& nodes) {
  Json all = Json::array();
  for (const NodeReport& node : nodes) {
    Json& json = all.emplace_back(Json{{"rank", node.rank},
                                       {"address", node.address},
                                       {"joined_after_step", node.joined_after_step},
                                       {"seconds", node.seconds},
                                       {"compute_seconds", node.compute_seconds},
                                       {"exchange_seconds", node.exchange_seconds}});
    if (node.gone_after_step) json["gone_after_step"] = *node.gone_after_step;
    if (!node.cause_of_loss.empty()) json["cause_of_loss"] = node.cause_of_loss;
  }
  return all;
}

Json json_of(const std::vector<Stretch>& lineage) {
  Json json = Json::array();
  for (const Stretch& stretch : lineage) {
    json.push_back(
        {{"member", stretch.member}, {"step", stretch.step}, {"seed", stretch.seed}, {"settings", stretch.settings}});
    if (stretch.noise > 0) json.back()["noise"] = stretch.noise;
  }
  return json;
}

Json json_of(const Standing& standing) {
  Json json = {{"member", standing.member},
               {"name", name_of(standing)},
               {"score", standing.score},
               {"settings", standing.settings}};
  if (!standing.choices.empty()) json["choices"] = standing.choices;
  json.update(json_of(standing.evaluation));
  if (standing.stopped) json["stopped"] = json_of(*standing.stopped);
  if (!standing.lineage.empty()) json["lineage"] = json_of(standing.lineage);
  return json;
}

}  // namespace troupe
