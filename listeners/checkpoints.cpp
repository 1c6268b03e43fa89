#include "listeners/best_score.hpp"
#include "storage/checkpoint.hpp"
#include "storage/tables/row_folders.hpp"
#include "troupe/listeners.hpp"

namespace troupe {
namespace {

namespace fs = std::filesystem;

void require_replaceable(const fs::path& file) {
  require(!fs::exists(file) || fs::is_empty(file) || is_checkpoint(file),
          "{} is not a Troupe checkpoint, and would be replaced: move it away, or use another folder", file.string());
}

class Checkpoints final : public Listener, public NamesRowFolders {
 public:
  explicit Checkpoints(CheckpointOptions options) : options_(std::move(options)) {
    require(!options_.folder.empty(), "checkpoints: there is no folder");
    require(options_.every_seconds >= 0, "checkpoints: every_seconds must be at least 0");
    require(options_.whole_every > 0, "checkpoints: whole_every must be at least 1");
  }

  [[nodiscard]] ListenerSpec spec() const override { return {.name = "checkpoints"}; }
  [[nodiscard]] std::vector<fs::path> folders_to_write() const override { return {options_.folder / "tables"}; }

  void on_start(const StartEvent& event, Control& control) override {
    // A population's would bring every member to the coordinator, after nearly every round.
    if (!best_metric().empty() && (options_.best || (event.metrics.contains("loss") && event.members == 0))) {
      BestScore(best_metric(), control).start(event);
    }
    control.state()["saved_at"] = 0;
    control.state()["first_step"] = static_cast<double>(event.step);
    fs::create_directories(options_.folder);
    const std::vector<fs::path> earlier = periodic_checkpoints(options_.folder);
    // Going on would prune this run's checkpoints and keep the other's, whose steps are higher.
    require(
        earlier.empty() || step_in_name(earlier.back()) <= event.step,
        "{} holds checkpoints of another run, or later ones of this run: resume from the latest, or use another folder",
        options_.folder.string());
    for (const fs::path& file : earlier) require_replaceable(file);
    if (!best_metric().empty()) require_replaceable(options_.folder / "best.ckpt");
    // The earlier ones may be on a machine that has gone.
    if (event.is_takeover && event.step > 0) save_periodic(control);
  }

  void on_step(const StepEvent& event, Control& control) override {
    double& saved_at = control.state()["saved_at"];
    const bool by_steps = options_.every_steps > 0 && event.step % options_.every_steps == 0;
    const bool by_time = options_.every_seconds > 0 && event.elapsed_seconds - saved_at >= options_.every_seconds;
    if (!by_steps && !by_time) return;
    saved_at = event.elapsed_seconds;
    save_periodic(control);
  }

  void on_validation(const ValidationEvent& event, Control& control) override {
    const BestScore score(best_metric(), control);
    if (score.field("sign") == 0 || !score.offer(event.evaluation[best_metric()])) return;
    control.save([file = options_.folder / "best.ckpt"](const Checkpoint& checkpoint) { checkpoint.save(file); },
                 table_saves());
  }

  void on_end(const Result& result, Control& control) override {
    if (result.ok() || static_cast<double>(result.steps) > control.state()["first_step"]) save_periodic(control);
  }

 private:
  [[nodiscard]] std::string best_metric() const { return options_.best.value_or("loss"); }

  [[nodiscard]] TableSaves table_saves() const { return {options_.folder, options_.whole_every}; }

  // Old files go only once the new one is safely there.
  void save_periodic(Control& control) const {
    control.save(
        [folder = options_.folder, keep = options_.keep](const Checkpoint& checkpoint) {
          checkpoint.save(folder / periodic_checkpoint_name(checkpoint.step()));
          const std::vector<fs::path> files = periodic_checkpoints(folder);
          for (std::size_t i = 0; keep > 0 && i + keep < files.size(); ++i) fs::remove(files[i]);
        },
        table_saves());
  }

  CheckpointOptions options_;
};

}  // namespace

std::shared_ptr<Listener> checkpoints(CheckpointOptions options) {
  return std::make_shared<Checkpoints>(std::move(options));
}

}  // namespace troupe
