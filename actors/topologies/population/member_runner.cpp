// Takes one member at a time through an interval, with one trainer. Each step is what sync averaging would make of it.

#include <fmt/format.h>

#include "actors/compute/model_runner.hpp"
#include "actors/compute/rollout_update.hpp"
#include "actors/topologies/population/topology.hpp"
#include "actors/topologies/population/variants.hpp"
#include "core/check.hpp"
#include "core/seeds.hpp"
#include "core/vector_math.hpp"
#include "models/population/noise.hpp"

namespace troupe {
namespace {

class MemberRunner final : public Actor {
 public:
  MemberRunner(const ActorArgs& args, CheckedPopulation population)
      : Actor(args, "member"), population_(std::move(population)) {
    handle<RunInterval, Computed, Retire>(this);
  }

  void on(RunInterval& order) {
    ++last_work_;
    running_.reset();
    if (!order.interval) return;
    running_ = std::make_shared<Running>(
        *order.interval, IntervalReport{.number = order.interval->number, .made = std::move(order.from)});
    running_->since = context().now();
    rename(name_of(*running_));
    run([this](Running& running) { prepare(running); });
  }

  void on(Computed& computed) {
    if (!running_ || computed.round != last_work_) return;
    run([this, computed, stop = context().stop_token()](Running& running) mutable {
      const PartialSum& whole = computed.terms.at(0);
      if (!whole.training.exception.empty()) throw Error(whole.training.exception);
      if (running.work.split == Split::train) return take_step(running, std::move(computed), stop);
      running.report.validation = scores_of(node_of(running).checked, whole.scoring);
    });
  }

  void on(Retire& /*retire*/) {
    running_.reset();
    retire_after(worker());
  }

 private:
  /// Shared with the task in progress, which may be of an interval that has been given up.
  struct Running {
    Interval interval;
    IntervalReport report;
    Assignment work{};
    Time since{};
    std::shared_ptr<const Node> variant{};
    StateBounds bounds{};

    [[nodiscard]] std::uint64_t steps_taken() const { return interval.steps.begin + report.steps.size(); }
  };

  [[nodiscard]] WorkerId worker() const { return {ThreadRole::trainer, id().index}; }
  [[nodiscard]] const Node& node_of(const Running& running) const {
    return running.variant ? *running.variant : node();
  }
  static std::string name_of(const Running& running) {
    return fmt::format("member {}", running.interval.stretch.member);
  }

  /// A call that never returns is the run's failure.
  void run(std::function<void(Running&)> task) {
    const auto work = [running = running_, task = std::move(task)] {
      try {
        task(*running);
      } catch (...) {
        if (!is_members_own_failure()) throw;
        const std::uint64_t step = std::max(running->work.step, running->interval.steps.begin + 1);
        running->report.failure = {
            StopReason::failed,
            fmt::format("{} failed in step {}: {}", name_of(*running), step, current_exception_message()),
            name_of(*running), step};
      }
    };
    offload({.worker = worker(), .step = running_->work.step, .work = work, .done = [this, running = running_] {
               if (running == running_) go_on(*running);
             }});
  }

  void go_on(Running& running) {
    const bool has_validated = running.work.split == Split::validation;
    (has_validated ? running.report.validation_seconds : running.report.training_seconds) +=
        Seconds(context().now() - std::exchange(running.since, context().now())).count();
    const bool has_trained = running.steps_taken() == running.interval.steps.end;
    if (running.report.failure || has_validated || (has_trained && !running.interval.validates)) {
      tell({Role::model}, std::move(running.report));
      return running_.reset();
    }
    const Node& own = node_of(running);
    running.work = has_trained ? whole_evaluation(own.checked, Split::validation, running.steps_taken())
                               : step_of(running, running.steps_taken() + 1);
    if (has_trained) running.work.members_seed = job().seed;
    running.work.variant = running.variant;
    std::vector<Assignment> next;
    if (running.work.step < running.interval.steps.end) next.push_back(step_of(running, running.work.step + 1));
    const ModelState& state = running.report.made.state;
    Work work{++last_work_,
              running.work,
              std::move(next),
              own.device->take(state.weights),
              own.checked.for_passes(running.interval.stretch.settings),
              running.interval.trainer,
              id()};
    work.carried = carried_by(own.checked, state);
    tell({Role::trainer, id().index}, std::move(work));
  }

  [[nodiscard]] Assignment step_of(const Running& running, std::uint64_t step) const {
    Assignment work = whole_step(node_of(running).checked, step);
    work.variant = running.variant;
    // Members that are only scored all meet the same samples, so that only their weights tell them apart.
    work.members_seed = checked().computes_gradients ? running.interval.stretch.seed : job().seed;
    return work;
  }

  void prepare(Running& running) const {
    const Stretch& stretch = running.interval.stretch;
    ModelState& state = running.report.made.state;
    if (!variant_settings(checked(), stretch.settings).empty()) {
      running.variant =
          node_for(node(), checked().variants.empty() ? check_variant(checked(), population_, stretch.settings)
                                                      : checked().of_member(stretch.member));
    }
    const Node& own = node_of(running);
    running.report.steps_in_an_epoch = steps_in_an_epoch(own.checked);
    if (running.interval.from.state == 0) state = fresh_state(own, stretch.seed);
    // The state of model.init was made for the job's own optimizer.
    if (state.slots.size() != own.checked.slots && running.interval.steps.begin == 0)
      state.slots = zeroed_slots(own, own.checked.slots);
    require(own.checked.fits(state) && state.slots.size() >= own.checked.slots, "{} has a state of the wrong size",
            name_of(running));
    if (stretch.noise == 0 || stretch.step != running.interval.steps.begin) return;
    const Floats noisy = node().pool.take(own.checked.size);
    std::ranges::copy(state.weights.span(), noisy.data());
    add_noise(*own.checked.tensors, {0, own.checked.size},
              random_for(job().seed, Draw::noise).fork(stretch.member).fork(stretch.step),
              static_cast<float>(stretch.noise), noisy.span());
    if (!all_finite(noisy.span())) throw Error("the noise made its weights overflow");
    state.weights = noisy;
  }

  void take_step(Running& running, Computed computed, const std::stop_token& stop) const {
    LocalState& member = running.report.made;
    const Hyperparameters& settings = running.interval.stretch.settings;
    const Node& own = node_of(running);
    const Rates rates = own.checked.rates(settings, {member.updates, running.work.epoch, running.interval.total_steps});
    LocalStep taken{computed.terms[0].training, rates.lr};
    if (checked().computes_gradients) {
      taken = step_alone(own, std::move(computed), {running.work.step, rates, settings, running.interval.measures},
                         member, &running.bounds, stop);
    } else if (!taken.training.has_finite_loss()) {
      taken.fault = {.value = "loss"};
    }
    if (taken.fault) taken.fault->actor = name_of(running);
    taken.training = taken.training.without_sums();
    running.report.steps.push_back(std::move(taken));
  }

  CheckedPopulation population_;
  std::shared_ptr<Running> running_;
  std::uint64_t last_work_ = 0;
};

}  // namespace

std::shared_ptr<Actor> make_member_runner(const ActorArgs& args, const CheckedPopulation& population) {
  return std::make_shared<MemberRunner>(args, population);
}

}  // namespace troupe
