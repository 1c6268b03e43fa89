#include "listeners/report/page.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <ranges>

#include "core/check.hpp"
#include "listeners/report/markup.hpp"
#include "storage/atomic_file.hpp"
#include "troupe/listeners.hpp"

namespace troupe::report {
namespace {

using Rows = std::vector<std::vector<std::string>>;

constexpr std::string_view head = R"(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root{color-scheme:light dark}
body{font:14px/1.45 system-ui,sans-serif;max-width:1120px;margin:1.5em auto;padding:0 1em;overflow-wrap:anywhere}
h1{font-size:1.5em;margin:0} h2{font-size:1.1em;margin:1.4em 0 .4em} p{margin:.3em 0}
.facts{display:flex;flex-wrap:wrap;gap:.4em 2.2em;margin-top:.8em} .facts b{display:block;font-size:1.35em}
.charts{display:grid;grid-template-columns:repeat(auto-fill,minmax(300px,1fr));gap:.8em}
figure{margin:0} figcaption{font-weight:600} polyline{fill:none;stroke-linejoin:round}
text{font-size:10px;fill:currentColor;opacity:.7} .x{text-anchor:middle} .y{text-anchor:end;dominant-baseline:middle}
.grid{stroke:#8883} .mark{stroke:#d1495b;stroke-dasharray:3 3}
table{border-collapse:collapse} th,td{text-align:left;padding:.2em 1.4em .2em 0;border-bottom:1px solid #8883}
.bar{display:flex;width:min(320px,30vw);height:12px} .swatch{display:inline-block;width:10px;height:10px;margin-right:5px}
</style>
)";

std::string summary_of(const Digest& digest) {
  std::string facts;
  const auto fact = [&](std::string_view name, const std::string& value) {
    facts += fmt::format("<span><b>{}</b>{}</span>", value, escaped(name));
  };
  const bool has_more = digest.total_steps > digest.step;
  fact("steps", fmt::to_string(digest.step) + (has_more ? fmt::format(" of {}", digest.total_steps) : ""));
  fact("samples", fmt::to_string(digest.samples));
  for (const auto& [name, value] : digest.latest) fact("latest validation " + name, fmt::format("{:.4g}", value));
  if (digest.skipped_steps > 0) fact("steps skipped as non-finite", fmt::to_string(digest.skipped_steps));
  const std::string state =
      digest.reason.empty() ? "The run is going, or was killed." : digest.reason + ": " + digest.detail;
  return fmt::format("<p>{}</p><div class=\"facts\">{}</div>\n", escaped(state), facts);
}

/// What happened to the cluster, by the step after which it did.
std::multimap<std::uint64_t, std::string> changes_of(const Digest& digest) {
  std::multimap<std::uint64_t, std::string> changes;
  for (const std::uint64_t step : digest.resumed_at) changes.emplace(step, "the run resumed");
  for (const NodeReport& node : digest.nodes) {
    const std::string name = fmt::format("node {} ({})", node.rank, node.address);
    if (node.joined_after_step > 0 && std::ranges::count(digest.resumed_at, node.joined_after_step) == 0)
      changes.emplace(node.joined_after_step, name + " joined");
    if (node.gone_after_step)
      changes.emplace(*node.gone_after_step,
                      name + (node.cause_of_loss.empty() ? " left" : " was lost: " + node.cause_of_loss));
  }
  return changes;
}

std::string charts_of(const Digest& digest) {
  std::vector<double> marks;
  for (const auto& [step, what] : changes_of(digest)) marks.push_back(static_cast<double>(step));
  std::string charts;
  const auto draw = [&](const std::string& title, const Curves& curves, const std::vector<double>& marked) {
    std::vector<Line> lines;
    for (const auto& [member, curve] : curves)
      lines.push_back({curves.size() > 1 ? fmt::format("member {}", member) : title, curve.points(), member});
    charts += chart(title, lines, marked);
  };
  for (const auto& [title, curves] : digest.validation) draw("Validation " + title, curves, {});
  for (const auto& [title, curves] : digest.training) draw(title, curves, marks);
  return fmt::format("<h2>By step</h2><div class=\"charts\">{}</div>\n", charts);
}

std::string times_of(const Digest& digest) {
  Rows rows;
  const auto row = [&](const std::string& name, double seconds, double compute, double exchange) {
    if (seconds <= 0) return;
    const std::vector shares = {compute / seconds, exchange / seconds,
                                std::max(0.0, 1 - ((compute + exchange) / seconds))};
    rows.push_back({escaped(name), fmt::format("{:.1f}", seconds), bar(shares)});
    for (const double share : shares) rows.back().push_back(fmt::format("{:.0f}%", 100 * share));
  };
  if (digest.leaderboard.empty()) {
    row("all steps", digest.compute_seconds + digest.exchange_seconds + digest.wait_seconds, digest.compute_seconds,
        digest.exchange_seconds);
  }
  for (const NodeReport& node : digest.nodes)
    row(fmt::format("node {} {}", node.rank, node.address), node.seconds, node.compute_seconds, node.exchange_seconds);
  return "<h2>Where the time went</h2>" +
         table({"", "seconds", "", swatch(0, "arithmetic"), swatch(1, "exchange"), swatch(2, "the rest")}, rows);
}

std::string joins_and_losses_of(const Digest& digest) {
  Rows rows;
  for (const auto& [step, what] : changes_of(digest)) rows.push_back({fmt::to_string(step), escaped(what)});
  return rows.empty() ? "" : "<h2>Joins and losses</h2>" + table({"after step", ""}, rows);
}

std::string staleness_of(const Digest& digest) {
  if (digest.staleness.empty() || digest.staleness.rbegin()->first == 0) return "";
  const auto most = static_cast<double>(std::ranges::max(digest.staleness | std::views::values));
  Rows rows;
  for (const auto& [steps, count] : digest.staleness) {
    rows.push_back({fmt::format("{}{}", steps, steps == 100 ? " or more" : ""), fmt::to_string(count),
                    bar({static_cast<double>(count) / most})});
  }
  return "<h2>Staleness</h2>" + table({"steps between pull and push", "pushes", ""}, rows);
}

/// A value that holds for each stretch, as a stepped line.
std::vector<Point> steps_of(const std::vector<Stretch>& lineage, std::uint64_t end,
                            const std::function<double(const Stretch&)>& value) {
  std::vector<Point> points;
  for (std::size_t i = 0; i < lineage.size(); ++i) {
    for (const std::uint64_t step : {lineage[i].step, i + 1 < lineage.size() ? lineage[i + 1].step : end}) {
      if (std::isfinite(value(lineage[i]))) points.push_back({static_cast<double>(step), value(lineage[i])});
    }
  }
  return points;
}

std::string lineage_section(const Digest& digest) {
  if (digest.lineage.empty()) return "";
  const auto draw = [&](const std::string& title, const std::function<double(const Stretch&)>& value) {
    std::vector<Line> lines;
    lines.reserve(digest.leaderboard.size() + 1);
    for (const Leader& each : digest.leaderboard)
      lines.push_back({fmt::format("member {}", each.member), steps_of(each.lineage, digest.step, value)});
    lines.push_back({"the winner", steps_of(digest.lineage, digest.step, value), 0, true});
    return chart(title, lines);
  };
  std::string charts = draw("The member that held the weights", &Stretch::member);
  for (const std::string& name : digest.lineage.back().settings | std::views::keys) {
    charts +=
        draw(name, [&](const Stretch& each) { return each.settings.contains(name) ? each.settings.at(name) : NAN; });
  }
  return fmt::format(
      "<h2>Lineage</h2><p>The way that the winner's weights came, and in grey those of the other members.</p>"
      "<div class=\"charts\">{}</div>\n",
      charts);
}

std::string leaderboard_of(const Digest& digest) {
  Rows rows;
  for (const Leader& each : digest.leaderboard) {
    Standing standing;
    standing.settings = each.settings;
    standing.choices = each.choices;
    const std::string name = name_of(standing) + " ";
    const std::string settings = name.substr(name.find(' ') + 1);
    rows.push_back({swatch(each.member, fmt::to_string(each.member)), fmt::format("{:.5g}", each.score),
                    escaped(settings), escaped(each.stopped)});
  }
  return rows.empty() ? "" : "<h2>Leaderboard</h2>" + table({"member", "score", "settings", ""}, rows);
}

}  // namespace

bool is_page(const std::filesystem::path& file) {
  // Only up to the style sheet, which may change between versions.
  std::string opening(head.find("<style>"), '\0');
  std::ifstream input(file, std::ios::binary);
  input.read(opening.data(), std::ssize(opening));
  return head.starts_with(opening.substr(0, static_cast<std::size_t>(input.gcount())));
}

void write_page(const Digest& digest, const std::filesystem::path& page) {
  // Any other name is the host's own choice.
  require(page.filename() != "report.html" || is_page(page), "{} is not a run's report: move it away", page.string());
  const std::string title = escaped(absolute(page).lexically_normal().parent_path().filename().string());
  AtomicFile file(page);
  file.write(fmt::format("{0}{1}<title>{2} - Troupe</title>\n<h1>{2}</h1>\n", head,
                         digest.reason.empty() ? R"(<meta http-equiv="refresh" content="5">)" : "", title));
  for (const auto part :
       {summary_of, charts_of, times_of, joins_and_losses_of, staleness_of, lineage_section, leaderboard_of})
    file.write(part(digest));
  file.commit();
}

}  // namespace troupe::report

void troupe::write_report(const std::filesystem::path& log, const std::filesystem::path& page) {
  report::write_page(report::Digest::of_file(log), page);
}
