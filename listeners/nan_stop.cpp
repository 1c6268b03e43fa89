#include <fmt/format.h>

#include "core/text.hpp"
#include "troupe/listeners.hpp"

namespace troupe {
namespace {

class NanStop final : public Listener {
 public:
  explicit NanStop(NanStopOptions options) : options_(options) {}

  [[nodiscard]] ListenerSpec spec() const override {
    return {.name = "nan_stop", .settings = fmt::format("skip {}", options_.skip)};
  }

  void on_step(const StepEvent& event, Control& control) override {
    if (!event.skipped || event.skipped->in_a_row <= options_.skip) return;
    const NonFinite& fault = *event.skipped;
    std::string detail = fmt::format("{} gave a non-finite {} in step {}", fault.actor, fault.value, event.step);
    if (fault.in_a_row > 1) detail += fmt::format(", after {} in a row", counted(fault.in_a_row - 1, "bad step"));
    const Stop why{.reason = StopReason::non_finite, .detail = detail, .actor = fault.actor, .step = event.step};
    event.member ? control.stop_member(*event.member, why) : control.stop(why);
  }

 private:
  NanStopOptions options_;
};

}  // namespace

std::shared_ptr<Listener> nan_stop(NanStopOptions options) { return std::make_shared<NanStop>(options); }

}  // namespace troupe
