// Takes one member at a time through a leg, with one trainer. Each step is what sync averaging would make of it.

#include <fmt/format.h>

#include "actors/cast.hpp"
#include "actors/coordinator/ledger.hpp"
#include "actors/update.hpp"
#include "actors/workbench.hpp"
#include "core/check.hpp"
#include "core/seeds.hpp"
#include "core/vector_math.hpp"
#include "models/population/noise.hpp"

namespace troupe {
namespace {

class Coach final : public Actor {
 public:
  explicit Coach(const Casting& casting) : Actor(casting, "member") {}

  void on(Coaching& coaching) {
    ++last_work_;
    lap_.reset();
    if (!coaching.leg) return;
    lap_ = std::make_shared<Lap>(*coaching.leg,
                                 LegReport{.number = coaching.leg->number, .made = std::move(coaching.from)});
    lap_->since = stage().now();
    rename(name_of(*lap_));
    run([this](Lap& lap) { prepare(lap); });
  }

  void on(Computed& computed) {
    if (!lap_ || computed.round != last_work_) return;
    run([this, computed](Lap& lap) mutable {
      const Term& whole = computed.terms.at(0);
      if (!whole.training.exception.empty()) throw Error(whole.training.exception);
      if (lap.work.split == Split::train) return take_step(lap, std::move(computed));
      lap.report.validation = scores_of(checked(), whole.scoring);
    });
  }

  void on(Retire& /*retire*/) {
    lap_.reset();
    retire_after(worker());
  }

 private:
  /// Shared with the task in progress, which may be of a leg that has been given up.
  struct Lap {
    Leg leg;
    LegReport report;
    Assignment work{};
    Time since{};

    [[nodiscard]] std::uint64_t steps_taken() const { return leg.steps.begin + report.steps.size(); }
  };

  void receive(Envelope& envelope) override { dispatch(*this, envelope); }
  [[nodiscard]] WorkerId worker() const { return {ThreadRole::trainer, id().index}; }
  static std::string name_of(const Lap& lap) { return fmt::format("member {}", lap.leg.stretch.member); }

  /// A call that never returns is the run's failure.
  void run(std::function<void(Lap&)> task) {
    const auto work = [lap = lap_, task = std::move(task)] {
      try {
        task(*lap);
      } catch (...) {
        if (!is_members_own_failure()) throw;
        const std::uint64_t step = std::max(lap->work.step, lap->leg.steps.begin + 1);
        lap->report.failure = {
            StopReason::failed,
            fmt::format("{} failed in step {}: {}", name_of(*lap), step, current_exception_message()), name_of(*lap),
            step};
      }
    };
    offload({.worker = worker(), .step = lap_->work.step, .work = work, .done = [this, lap = lap_] {
               if (lap == lap_) go_on(*lap);
             }});
  }

  void go_on(Lap& lap) {
    const bool has_validated = lap.work.split == Split::validation;
    (has_validated ? lap.report.validation_seconds : lap.report.training_seconds) +=
        Seconds(stage().now() - std::exchange(lap.since, stage().now())).count();
    const bool has_trained = lap.steps_taken() == lap.leg.steps.end;
    if (lap.report.failure || has_validated || (has_trained && !lap.leg.validates)) {
      tell({Role::replica}, std::move(lap.report));
      return lap_.reset();
    }
    lap.work = has_trained ? whole_evaluation(checked(), Split::validation, lap.steps_taken())
                           : step_of(lap, lap.steps_taken() + 1);
    if (has_trained) lap.work.members_seed = job().seed;
    std::vector<Assignment> next;
    if (lap.work.step < lap.leg.steps.end) next.push_back(step_of(lap, lap.work.step + 1));
    tell({Role::trainer, id().index},
         Work{++last_work_, lap.work, std::move(next), node().device->take(lap.report.made.state.weights),
              checked().for_passes(lap.leg.stretch.settings), lap.leg.trainer, id()});
  }

  [[nodiscard]] Assignment step_of(const Lap& lap, std::uint64_t step) const {
    Assignment work = whole_step(checked(), step);
    // Members that are only scored all meet the same samples, so that only their weights tell them apart.
    work.members_seed = checked().computes_gradients ? lap.leg.stretch.seed : job().seed;
    return work;
  }

  void prepare(Lap& lap) const {
    const Stretch& stretch = lap.leg.stretch;
    ModelState& state = lap.report.made.state;
    if (lap.leg.from.state == 0) state = fresh_state(node(), stretch.seed);
    if (stretch.noise == 0 || stretch.step != lap.leg.steps.begin) return;
    const Floats noisy = node().pool.take(checked().size);
    std::ranges::copy(state.weights.span(), noisy.data());
    add_noise(*checked().tensors, {0, checked().size},
              random_for(job().seed, Draw::noise).fork(stretch.member).fork(stretch.step),
              static_cast<float>(stretch.noise), noisy.span());
    if (!all_finite(noisy.span())) throw Error("the noise made its weights overflow");
    state.weights = noisy;
  }

  void take_step(Lap& lap, Computed computed) const {
    MemberState& member = lap.report.made;
    const Hyperparameters& settings = lap.leg.stretch.settings;
    const Rates rates = checked().rates(settings, {member.updates, lap.work.epoch, lap.leg.total_steps});
    LegStep taken{computed.terms[0].training, rates.lr};
    if (checked().computes_gradients) {
      taken = step_alone(node(), std::move(computed),
                         {.work = lap.work,
                          .update_count = rates.count,
                          .lr = rates.lr,
                          .weight_decay = rates.weight_decay,
                          .hyperparameters = settings,
                          .wants_norms = lap.leg.measures},
                         member);
    } else if (!taken.training.has_finite_loss()) {
      taken.fault = {.value = "loss"};
    }
    if (taken.fault) taken.fault->actor = name_of(lap);
    taken.training = taken.training.without_sums();
    lap.report.steps.push_back(std::move(taken));
  }

  std::shared_ptr<Lap> lap_;
  std::uint64_t last_work_ = 0;
};

}  // namespace

std::shared_ptr<Actor> make_coach(const Casting& casting) { return std::make_shared<Coach>(casting); }

}  // namespace troupe
