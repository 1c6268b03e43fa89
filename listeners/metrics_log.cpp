#include <cerrno>
#include <chrono>
#include <fstream>

#include "core/check.hpp"
#include "core/json.hpp"
#include "core/text.hpp"
#include "listeners/report/page.hpp"
#include "troupe/listeners.hpp"

namespace troupe {
namespace {

/// Drops what a run logged after its checkpoint, which will now happen again, and any half-written line.
/// Returns the step of the last validation that is left.
std::optional<std::uint64_t> cut_after(const std::filesystem::path& file, std::uint64_t step) {
  std::ifstream input(file, std::ios::binary);
  if (!input) return std::nullopt;
  std::optional<std::uint64_t> validated;
  std::uintmax_t kept = 0;
  for (std::string line; std::getline(input, line) && !input.eof(); kept += line.size() + 1) {
    const Json event = parse_json_or_discard(line);
    if (!event.is_object() || !event.contains("step")) continue;
    if (event["step"] > step) break;
    if (event.value("event", Json()) == "validation" && event["step"].is_number_unsigned()) validated = event["step"];
  }
  std::filesystem::resize_file(file, kept);
  return validated;
}

/// An earlier leader that is only frozen may still have the file open. It is left with the old one.
void replace_with_a_copy(const std::filesystem::path& file) {
  if (!std::filesystem::is_regular_file(file)) return;
  const std::filesystem::path copy = file.string() + ".partial";
  std::filesystem::copy_file(file, copy, std::filesystem::copy_options::overwrite_existing);
  std::filesystem::rename(copy, file);
}

class MetricsLog final : public Listener {
 public:
  explicit MetricsLog(MetricsLogOptions options) : options_(std::move(options)) {
    require(!options_.file.empty(), "metrics_log: there is no file");
  }

  [[nodiscard]] ListenerSpec spec() const override {
    return {.name = "metrics_log", .mode = ListenerMode::watch, .wants_gradient_norms = options_.gradient_norms};
  }

  void on_start(const StartEvent& event, Control& control) override {
    if (event.is_takeover) replace_with_a_copy(options_.file);
    // A run that goes back to a checkpoint, or to its beginning, starts a second time.
    const bool goes_on = event.step > 0 || event.is_takeover || output_.is_open();
    const std::optional<std::uint64_t> validated = goes_on ? cut_after(options_.file, event.step) : std::nullopt;
    std::filesystem::create_directories(std::filesystem::absolute(options_.file).parent_path());
    output_ = std::ofstream(options_.file, std::ios::binary | std::ios::app);
    if (!options_.report.empty())
      digest_ = event.step > 0 && output_ ? report::Digest::of_file(options_.file) : report::Digest();
    logged_before_ = event.is_takeover ? validated : std::nullopt;
    if (event.is_takeover) write_earlier_evaluations(event, control);
    Json line = {{"event", "start"}, {"step", event.step}, {"total_steps", event.total_steps}};
    if (event.is_takeover) line["takeover"] = true;
    write(line);
  }

  void on_step(const StepEvent& event, Control& /*control*/) override {
    Json line = {{"event", "step"},
                 {"step", event.step},
                 {"epoch", event.epoch},
                 {"samples", event.samples},
                 {"loss", event.loss},
                 {"lr", event.lr},
                 {"compute_seconds", event.compute_seconds},
                 {"exchange_seconds", event.exchange_seconds},
                 {"wait_seconds", event.wait_seconds},
                 {"elapsed_seconds", event.elapsed_seconds},
                 {"nodes", event.nodes},
                 {"bytes_sent", event.bytes_sent},
                 {"staleness", event.staleness}};
    if (event.skipped) line["skipped"] = {{"actor", event.skipped->actor}, {"value", event.skipped->value}};
    if (event.member) line["member"] = *event.member;
    if (!event.records.empty()) line["records"] = json_of(event.records);
    if (options_.gradient_norms) line["gradient_norms"] = event.gradient_norms;
    if (!event.node_reports.empty()) line["node_reports"] = json_of(event.node_reports);
    write(line);
    if (Clock::now() > report_due_) refresh_report();
  }

  void on_validation(const ValidationEvent& event, Control& /*control*/) override {
    if (event.evaluation.step <= logged_before_) return;
    Json line = {{"event", "validation"}};
    line.update(json_of(event.evaluation));
    for (const Standing& standing : event.leaderboard) line["leaderboard"].push_back(json_of(standing));
    write(line);
  }

  void on_epoch(const EpochEvent& event, Control& /*control*/) override {
    Json line = {{"event", "epoch"}, {"step", event.step}, {"epoch", event.epoch}, {"train_loss", event.train_loss}};
    if (event.member) line["member"] = *event.member;
    write(line);
  }

  void on_end(const Result& result, Control& /*control*/) override {
    Json line = {{"event", "end"},
                 {"step", result.steps},
                 {"stop", json_of(result.stop)},
                 {"node_reports", json_of(result.nodes)}};
    if (!result.lineage.empty()) line["lineage"] = json_of(result.lineage);
    for (const Standing& standing : result.leaderboard) line["leaderboard"].push_back(json_of(standing));
    write(line);
    refresh_report();
    output_.close();
  }

 private:
  using Clock = std::chrono::steady_clock;

  void write_earlier_evaluations(const StartEvent& event, Control& control) {
    if (event.step > 0 && std::filesystem::is_empty(options_.file))
      write({{"event", "start"}, {"step", 0}, {"total_steps", event.total_steps}});
    for (const Evaluation& evaluation : event.evaluations) on_validation({evaluation}, control);
  }

  void refresh_report() {
    if (digest_) write_page(*digest_, options_.report);
    report_due_ = Clock::now() + std::chrono::seconds(5);
  }

  void write(const Json& line) {
    if (digest_) digest_->add(line);
    if (output_ << to_line(line) + "\n" << std::flush) return;
    const std::string cause = system_message(errno);
    throw Error(fmt::format("cannot write {}: {}", options_.file.string(), cause));
  }

  MetricsLogOptions options_;
  std::ofstream output_;
  std::optional<report::Digest> digest_;
  Clock::time_point report_due_;
  /// After a takeover, the step of the last validation that the file had.
  std::optional<std::uint64_t> logged_before_;
};

}  // namespace

std::shared_ptr<Listener> metrics_log(MetricsLogOptions options) {
  return std::make_shared<MetricsLog>(std::move(options));
}

}  // namespace troupe
