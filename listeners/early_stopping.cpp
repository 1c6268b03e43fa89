#include "core/text.hpp"
#include "listeners/best_score.hpp"
#include "troupe/listeners.hpp"

namespace troupe {
namespace {

void stop_early(Control& control, std::string detail) {
  control.stop({.reason = StopReason::early_stopping, .detail = std::move(detail)});
}

class EarlyStopping final : public Listener {
 public:
  explicit EarlyStopping(EarlyStoppingOptions options) : options_(std::move(options)) {
    require(options_.min_delta >= 0, "early_stopping: min_delta must be at least 0");
    require(options_.patience.value_or(1) > 0, "early_stopping: patience must be at least 1");
  }

  [[nodiscard]] ListenerSpec spec() const override {
    std::string settings = fmt::format("metric {}, min_delta {}", options_.metric, options_.min_delta);
    const auto add = [&](std::string_view key, const auto& value) {
      if (value) settings += fmt::format(", {} {}", key, *value);
    };
    add("patience", options_.patience);
    add("target", options_.target);
    add("max_epochs", options_.max_epochs);
    add("max_seconds", options_.max_seconds);
    add("max_loss", options_.max_loss);
    return {.name = "early_stopping", .settings = settings};
  }

  // A run that is resumed after it stopped stops again, unless the conditions have been relaxed.
  void on_start(const StartEvent& event, Control& control) override {
    if (follows_metric(event)) {
      const BestScore score(options_.metric, control);
      score.start(event);
      check_scores(score, control);
    }
    if (control.state().contains("last_loss")) check_loss(control);
    check_epochs(event.epoch, control);
  }

  void on_step(const StepEvent& event, Control& control) override {
    if (options_.max_loss && !event.skipped && event.member) {
      if (event.loss > *options_.max_loss)
        control.stop_member(*event.member, {StopReason::early_stopping, above_limit(event.loss)});
    } else if (options_.max_loss && !event.skipped) {
      control.state()["last_loss"] = event.loss;
      check_loss(control);
    }
    if (options_.max_seconds && event.elapsed_seconds >= *options_.max_seconds) {
      stop_early(control, fmt::format("the time limit of {:g} s", *options_.max_seconds));
    }
  }

  void on_validation(const ValidationEvent& event, Control& control) override {
    const BestScore score(options_.metric, control);
    if (score.field("sign") == 0) return;
    const double value = event.evaluation[options_.metric];
    // No episode may have ended yet.
    if (options_.metric.starts_with("train_") && std::isnan(value) && !score.best()) return;
    // Patience is measured from the last gain that was large enough, while the best model takes any gain.
    const bool gained =
        std::isfinite(value) && (!score.best() || score.gain(value, score.field("bar")) > options_.min_delta);
    if (gained) score.field("bar") = value;
    score.field("misses") = gained ? 0 : score.field("misses") + 1;
    if (score.offer(value)) control.keep_as_best();
    check_scores(score, control);
  }

  void on_epoch(const EpochEvent& event, Control& control) override { check_epochs(event.epoch, control); }

 private:
  /// A plain limit on time, epochs or loss also works for a job that has no validation data.
  [[nodiscard]] bool follows_metric(const StartEvent& event) const {
    return options_.patience || options_.target || options_.metric != "loss" || event.metrics.contains("loss");
  }

  void check_scores(const BestScore& score, Control& control) const {
    const std::optional<double> best = score.best();
    if (options_.target && best && score.gain(*best, *options_.target) >= 0) {
      stop_early(control,
                 fmt::format("{} reached {:g}, with a target of {:g}", options_.metric, *best, *options_.target));
    }
    if (options_.patience && score.field("misses") >= static_cast<double>(*options_.patience)) {
      const std::string by = options_.min_delta > 0 ? fmt::format(" by more than {:g}", options_.min_delta) : "";
      stop_early(control, fmt::format("{} did not improve{} for {}", options_.metric, by,
                                      counted(*options_.patience, "evaluation")));
    }
  }

  void check_loss(Control& control) const {
    const double loss = control.state()["last_loss"];
    if (options_.max_loss && loss > *options_.max_loss) stop_early(control, above_limit(loss));
  }

  [[nodiscard]] std::string above_limit(double loss) const {
    return fmt::format("a step's loss of {:g} is above {:g}", loss, options_.max_loss.value());
  }

  void check_epochs(std::uint64_t epochs, Control& control) const {
    if (options_.max_epochs && epochs >= *options_.max_epochs) {
      stop_early(control, fmt::format("the limit of {}", counted(*options_.max_epochs, "epoch")));
    }
  }

  EarlyStoppingOptions options_;
};

}  // namespace

std::shared_ptr<Listener> early_stopping(EarlyStoppingOptions options) {
  return std::make_shared<EarlyStopping>(std::move(options));
}

}  // namespace troupe
