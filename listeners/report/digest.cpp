#include "listeners/report/digest.hpp"

#include <fstream>

#include "core/check.hpp"
#include "core/text.hpp"

namespace troupe::report {
namespace {

/// JSON has null for a number that is not finite.
double number(const Json& value) { return value.is_null() ? std::nan("") : value.get<double>(); }

Hyperparameters settings_of(const Json& json) {
  Hyperparameters settings;
  for (const auto& [name, value] : json.at("settings").items()) settings[name] = number(value);
  return settings;
}

std::vector<Stretch> lineage_of(const Json& json) {
  std::vector<Stretch> lineage;
  for (const Json& each : json.value("lineage", Json::array()))
    lineage.push_back({.member = each.at("member"), .step = each.at("step"), .settings = settings_of(each)});
  return lineage;
}

void add_nodes(Digest& digest, const Json& nodes) {
  digest.nodes.resize(digest.earlier_nodes);
  for (const Json& each : nodes) {
    NodeReport& node = digest.nodes.emplace_back(NodeReport{.rank = each.at("rank"),
                                                            .address = each.at("address"),
                                                            .joined_after_step = each.at("joined_after_step"),
                                                            .cause_of_loss = each.value("cause_of_loss", ""),
                                                            .seconds = each.at("seconds"),
                                                            .compute_seconds = each.at("compute_seconds"),
                                                            .exchange_seconds = each.at("exchange_seconds")});
    if (each.contains("gone_after_step")) node.gone_after_step = each["gone_after_step"];
  }
}

void add_leaders(Digest& digest, const Json& leaderboard) {
  digest.leaderboard.clear();
  for (const Json& each : leaderboard) {
    if (digest.leaderboard.size() == Digest::most_members) return;
    digest.leaderboard.push_back({each.at("member"), number(each.at("score")), settings_of(each),
                                  each.value("stopped", Json::object()).value("detail", ""), lineage_of(each),
                                  each.value("choices", Settings())});
  }
}

void add_step(Digest& digest, const Json& line) {
  const double compute = line.at("compute_seconds");
  const double exchange = line.at("exchange_seconds");
  const double wait = line.at("wait_seconds");
  digest.compute_seconds += compute;
  digest.exchange_seconds += exchange;
  digest.wait_seconds += wait;
  digest.samples += line.at("samples").get<std::uint64_t>();
  digest.skipped_steps += line.count("skipped");
  ++digest.staleness[std::min<std::uint64_t>(line.at("staleness").get<std::uint64_t>(), 100)];

  const std::uint32_t member = line.value("member", 0U);
  if (member >= Digest::most_members) return;
  const double step = line.at("step");
  const auto plot = [&](const std::string& title, double value) { digest.training[title][member].add(step, value); };
  plot("Loss", number(line.at("loss")));
  plot("Learning rate", number(line.at("lr")));
  if (!line.contains("member")) plot("Milliseconds for a step", 1000 * (compute + exchange + wait));
  if (!line.contains("records")) return;
  for (const auto& [name, record] : line["records"].items()) plot("Mean of " + name, number(record.at("mean")));
}

void add_validation(Digest& digest, const Json& line) {
  const double step = line.at("step");
  for (const auto& [name, value] : line.items()) {
    const bool is_bookkeeping = name == "step" || name == "epoch" || name == "samples" || name == "member";
    if (is_bookkeeping || name == "train_loss" || !(value.is_number() || value.is_null())) continue;
    digest.latest[name] = number(value);
    digest.validation[name][0].add(step, number(value));
  }
  for (const Json& each : line.value("leaderboard", Json::array())) {
    if (each.at("member") < Digest::most_members)
      digest.validation["score of each member"][each["member"]].add(step, number(each.at("score")));
  }
}

}  // namespace

void Digest::add(const Json& line) {
  const std::string event = line.at("event");
  step = std::max<std::uint64_t>(step, line.at("step"));
  if (event == "start") {
    if (step > 0) resumed_at.push_back(step);
    total_steps = line.at("total_steps");
    // A successor reports the earlier nodes too.
    if (!line.contains("takeover")) earlier_nodes = nodes.size();
    reason = detail = "";
  }
  if (event == "step") add_step(*this, line);
  if (event == "validation") add_validation(*this, line);
  if (event == "end") {
    reason = line.at("stop").at("reason");
    detail = line["stop"].at("detail");
    lineage = lineage_of(line);
  }
  if (line.contains("node_reports")) add_nodes(*this, line["node_reports"]);
  if (line.contains("leaderboard")) add_leaders(*this, line["leaderboard"]);
}

Digest Digest::of_file(const std::filesystem::path& log) {
  std::ifstream input(log, std::ios::binary);
  require(input.is_open(), "cannot open {}: {}", log.string(), system_message(errno));
  Digest digest;
  std::size_t line_number = 1;
  for (std::string text; std::getline(input, text); ++line_number) {
    if (text.find_first_not_of(" \t\r") == std::string::npos) continue;
    try {
      digest.add(Json::parse(text, [](int depth, Json::parse_event_t, Json&) { return depth < 16; }));
    } catch (const Json::exception& error) {
      require(input.eof(), "{}:{}: this is no event of a metrics log: {}", log.string(), line_number, error.what());
    }
  }
  return digest;
}

}  // namespace troupe::report
