#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "troupe/listeners.hpp"

namespace troupe {
namespace {

std::string clock_text(double seconds) {
  const long whole = std::lround(seconds);
  if (whole < 3600) return fmt::format("{}:{:02}", whole / 60, whole % 60);
  return fmt::format("{}:{:02}:{:02}", whole / 3600, whole / 60 % 60, whole % 60);
}

std::size_t terminal_width() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

class ProgressBar final : public Listener {
 public:
  [[nodiscard]] ListenerSpec spec() const override { return {.name = "progress_bar", .mode = ListenerMode::watch}; }

  void on_start(const StartEvent& event, Control& /*control*/) override {
    on_terminal_ = isatty(STDERR_FILENO) == 1;
    first_.reset();
    total_steps_ = event.total_steps;
    shown_at_ = 0;
    recent_ = {};
  }

  void on_step(const StepEvent& event, Control& /*control*/) override {
    // It may have begun to watch in the middle of the run.
    if (!first_)
      first_ = {event.step - 1,
                event.elapsed_seconds - event.compute_seconds - event.exchange_seconds - event.wait_seconds};
    recent_.samples += static_cast<double>(event.samples);
    recent_.seconds += event.compute_seconds + event.exchange_seconds + event.wait_seconds;
    recent_.loss += event.loss * static_cast<double>(event.samples);
    const double period = on_terminal_ ? 0.1 : 5;
    if (event.elapsed_seconds - shown_at_ < period && (event.step != total_steps_ || event.member)) return;
    shown_at_ = event.elapsed_seconds;
    const std::string status = status_text(event);
    recent_ = {};
    print(on_terminal_ ? with_bar(status, event.step) : status + "\n");
  }

  void on_validation(const ValidationEvent& event, Control& /*control*/) override {
    const Evaluation& evaluation = event.evaluation;
    std::string line =
        fmt::format("epoch {}  step {}  train_loss {:.4g}", evaluation.epoch, evaluation.step, evaluation.train_loss);
    if (!event.leaderboard.empty()) line += fmt::format("  leader {}", name_of(event.leaderboard[0]));
    if (evaluation.validation.samples > 0) line += "  validation:";
    for (const auto& [name, value] : evaluation.validation.values) line += fmt::format(" {} {:.4g}", name, value);
    print(line + "\n");
  }

  void on_end(const Result& /*result*/, Control& /*control*/) override { print(""); }

 private:
  struct Sums {
    double samples = 0;
    double seconds = 0;
    double loss = 0;
  };

  [[nodiscard]] std::string status_text(const StepEvent& event) const {
    const std::string pace =
        fmt::format("loss {:.4g}  {:.0f} samples/s", recent_.loss / recent_.samples, recent_.samples / recent_.seconds);
    if (total_steps_ < event.step)
      return fmt::format("step {}  {}  {}", event.step, pace, clock_text(event.elapsed_seconds));
    const double step_seconds =
        (event.elapsed_seconds - first_->second) / static_cast<double>(event.step - first_->first);
    return fmt::format("step {}/{}  {}  {} left", event.step, total_steps_, pace,
                       clock_text(step_seconds * static_cast<double>(total_steps_ - event.step)));
  }

  [[nodiscard]] std::string with_bar(std::string status, std::uint64_t step) const {
    constexpr std::size_t bar_width = 20;
    if (total_steps_ >= step) {
      status = fmt::format("[{:<{}}] {}", std::string(bar_width * step / total_steps_, '#'), bar_width, status);
    }
    // A line that wraps could not be redrawn.
    return status.substr(0, terminal_width() - 1);
  }

  void print(const std::string& text) const {
    const std::string erase_line = on_terminal_ ? "\r\x1b[K" : "";
    static_cast<void>(std::fputs((erase_line + text).c_str(), stderr));
  }

  bool on_terminal_ = false;
  /// The steps and seconds before the first step that it heard of.
  std::optional<std::pair<std::uint64_t, double>> first_;
  std::uint64_t total_steps_ = 0;
  double shown_at_ = 0;
  Sums recent_;
};

}  // namespace

std::shared_ptr<Listener> progress_bar() { return std::make_shared<ProgressBar>(); }

}  // namespace troupe
