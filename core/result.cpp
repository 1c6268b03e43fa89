#include "troupe/result.hpp"

#include <cmath>
#include <iomanip>
#include <set>
#include <sstream>

#include "core/check.hpp"
#include "core/json.hpp"

namespace troupe {
namespace {

/// An apostrophe keeps a spreadsheet from taking it for a formula.
std::string text_cell(const std::string& text) {
  if (text.empty()) return text;
  std::ostringstream cell;
  cell << std::quoted(text.find_first_of("=+-@\t\r") == 0 ? fmt::format("'{}", text) : text, '"', '"');
  return cell.str();
}

/// A word from a job file loses TOML's quotes.
std::string choice_cell(const std::string& choice) {
  const bool is_word =
      choice.size() > 1 && choice.starts_with('"') && choice.find_first_of("\"\\", 1) == choice.size() - 1;
  return text_cell(is_word ? choice.substr(1, choice.size() - 2) : choice);
}

std::string number_cell(double number) { return std::isnan(number) ? "" : fmt::to_string(number); }

std::string number_cell(const std::map<std::string, double>& numbers, const std::string& name) {
  return numbers.contains(name) ? number_cell(numbers.at(name)) : "";
}

}  // namespace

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
  for (const auto& [key, value] : standing.settings) {
    const auto choice = standing.choices.find(key);
    name +=
        fmt::format(" {}={}", key, choice != standing.choices.end() ? choice->second : fmt::format("{:.4g}", value));
  }
  return name;
}

std::string to_csv(const Result& result) {
  const std::vector<Standing>& leaderboard = result.leaderboard;
  std::set<std::string> settings;
  std::set<std::string> scores;
  for (const Standing& standing : leaderboard) {
    for (const auto& [name, value] : standing.settings) settings.insert(name);
    for (const auto& [name, value] : standing.evaluation.validation.values) scores.insert(name);
  }
  std::string csv = "place,member,is_winner,steps,score,train_loss";
  const auto add = [&](const std::string& cell) { (csv += ',') += cell; };
  for (const std::set<std::string>* names : {&scores, &settings}) {
    for (const std::string& name : *names) add(text_cell(name));
  }
  csv += ",stopped\n";
  for (std::size_t place = 0; const Standing& standing : leaderboard) {
    const Evaluation& evaluation = standing.evaluation;
    const bool is_winner = !result.lineage.empty() && result.lineage.back().member == standing.member;
    csv += fmt::format("{},{},{},{},{},{}", ++place, standing.member, is_winner, evaluation.step,
                       number_cell(standing.score), number_cell(evaluation.train_loss));
    for (const std::string& name : scores) add(number_cell(evaluation.validation.values, name));
    for (const std::string& name : settings)
      add(standing.choices.contains(name) ? choice_cell(standing.choices.at(name))
                                          : number_cell(standing.settings, name));
    add(text_cell(standing.stopped ? standing.stopped->detail : ""));
    csv += '\n';
  }
  return csv;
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
