// A node's copies of members' states. It gets those that it lacks straight from other nodes' stores.

#include <algorithm>

#include "actors/scorer.hpp"
#include "actors/topologies/population/topology.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

class StateStore final : public Scorer {
 public:
  explicit StateStore(const ActorArgs& args) : Scorer(args, "model"), slots_(node().placement.trainers) {
    handle<Interval, IntervalReport, Obtain, RequestState, StateSent, ListStates, Retain, PublishState>(this);
  }

  using Scorer::on;

  // Training

  void on(Interval& interval) {
    TrainerSlot& slot = slots_.at(interval.slot);
    if (!slot.interval || slot.interval->number != interval.number) slot = {.interval = interval};
    if (slot.report) return tell_coordinator(*slot.report);
    if (slot.has_begun) return;
    if (interval.from.state != 0 && !states_.contains(interval.from.state))
      return tell(interval.from.holder, Role::model, RequestState{interval.from.state});
    begin(slot);
  }

  void on(IntervalReport& report) {
    const auto slot = std::ranges::find_if(
        slots_, [&](const TrainerSlot& each) { return each.interval && each.interval->number == report.number; });
    if (slot == slots_.end()) return;
    if (slot->interval->keeps && !report.failure) states_[report.number] = report.made;
    tell_coordinator(report);
    report.made = {};
    slot->report = std::move(report);
  }

  // It takes the trainers from any intervals, which the driver has given up by now.
  void on(Evaluate& evaluate) override {
    give_up_intervals();
    Scorer::on(evaluate);
  }

  // Copies

  void on(Obtain& obtain) {
    const auto held = states_.find(obtain.from.state);
    if (held == states_.end()) return tell(obtain.from.holder, Role::model, RequestState{obtain.from.state});
    tell_coordinator(Obtained{held->first, held->second});
  }

  void on(RequestState& request) {
    const auto held = states_.find(request.number);
    if (held != states_.end()) tell(sender(), Role::model, StateSent{held->first, held->second});
  }

  void on(StateSent& sent) {
    const auto fits = [&](const auto& variant) { return variant->fits(sent.state.state); };
    require(fits(&checked()) || std::ranges::any_of(checked().variants, fits), "a member's state has the wrong size");
    states_[sent.number] = sent.state;
    tell_coordinator(Obtained{sent.number, std::move(sent.state)});
    for (TrainerSlot& slot : slots_) {
      if (slot.interval && !slot.has_begun && slot.interval->from.state == sent.number) begin(slot);
    }
  }

  void on(ListStates& request) {
    give_up_intervals();
    HeldStates held{.round = request.round, .states = states_};
    for (const auto& [number, state] : states_) held.numbers.insert(number);
    tell_coordinator(std::move(held));
  }

  void on(Retain& retain) {
    std::erase_if(states_, [&](const auto& held) { return !retain.numbers.contains(held.first); });
  }

  // The run's weights

  void on(PublishState& show) {
    adopt({show.step,
           states_.at(show.number).state.weights,
           {},
           state().best,
           state().best_step,
           show.member,
           state().best_member});
  }

 private:
  struct TrainerSlot {
    std::optional<Interval> interval{};
    bool has_begun = false;
    /// It is sent again if the link broke meanwhile.
    std::optional<IntervalReport> report{};
  };

  void begin_with(const ModelState& first) override {
    adopt({first.step, first.weights, {}, first.best, first.best_step, first.member, first.best_member});
  }

  void give_up_intervals() {
    for (std::uint32_t i = 0; i < slots_.size(); ++i) {
      slots_[i] = {};
      tell({Role::runner, i}, RunInterval{});
    }
  }

  void begin(TrainerSlot& slot) {
    slot.has_begun = true;
    const std::uint64_t from = slot.interval->from.state;
    tell({Role::runner, slot.interval->slot}, RunInterval{slot.interval, from == 0 ? LocalState{} : states_.at(from)});
  }

  std::map<std::uint64_t, LocalState> states_;
  std::vector<TrainerSlot> slots_;
};

}  // namespace

std::shared_ptr<Actor> make_state_store(const ActorArgs& args) { return std::make_shared<StateStore>(args); }

}  // namespace troupe
