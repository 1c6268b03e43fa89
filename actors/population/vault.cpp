// A node's copies of members' states. It gets those that it lacks straight from other nodes' vaults.

#include <algorithm>

#include "actors/cast.hpp"
#include "actors/scorer.hpp"
#include "core/check.hpp"

namespace troupe {
namespace {

class Vault final : public Scorer {
 public:
  explicit Vault(const Casting& casting) : Scorer(casting), seats_(node().placement.trainers) {}

  using Scorer::on;

  // Training

  void on(Leg& leg) {
    Seat& seat = seats_.at(leg.seat);
    if (!seat.leg || seat.leg->number != leg.number) seat = {.leg = leg};
    if (seat.report) return tell(coordinator_node, Role::coordinator, *seat.report);
    if (seat.has_begun) return;
    if (leg.from.state != 0 && !states_.contains(leg.from.state))
      return tell(leg.from.holder, Role::replica, Borrow{leg.from.state});
    begin(seat);
  }

  void on(LegReport& report) {
    const auto seat =
        std::ranges::find_if(seats_, [&](const Seat& each) { return each.leg && each.leg->number == report.number; });
    if (seat == seats_.end()) return;
    if (seat->leg->keeps && !report.failure) states_[report.number] = report.made;
    tell(coordinator_node, Role::coordinator, report);
    report.made = {};
    seat->report = std::move(report);
  }

  // It takes the trainers from any legs, which the coordinator has given up by now.
  void on(Evaluate& evaluate) override {
    for (std::uint32_t i = 0; i < seats_.size(); ++i) {
      seats_[i] = {};
      tell({Role::coach, i}, Coaching{});
    }
    Scorer::on(evaluate);
  }

  // Copies

  void on(Obtain& obtain) {
    const auto held = states_.find(obtain.from.state);
    if (held == states_.end()) return tell(obtain.from.holder, Role::replica, Borrow{obtain.from.state});
    tell(coordinator_node, Role::coordinator, Obtained{held->first, held->second});
  }

  void on(Borrow& borrow) {
    const auto held = states_.find(borrow.number);
    if (held != states_.end()) tell(sender(), Role::replica, Lent{held->first, held->second});
  }

  void on(Lent& lent) {
    const ModelState& given = lent.state.state;
    const auto fits = [&](const Floats& vector) { return vector.size() == checked().size; };
    require(fits(given.weights) && given.slots.size() == checked().rule->slot_count() &&
                std::ranges::all_of(given.slots, fits),
            "a member's state has the wrong size");
    states_[lent.number] = lent.state;
    tell(coordinator_node, Role::coordinator, Obtained{lent.number, std::move(lent.state)});
    for (Seat& seat : seats_) {
      if (seat.leg && !seat.has_begun && seat.leg->from.state == lent.number) begin(seat);
    }
  }

  void on(Retain& retain) {
    std::erase_if(states_, [&](const auto& held) { return !retain.numbers.contains(held.first); });
  }

  // The run's weights

  void on(Show& show) {
    adopt({show.step, states_.at(show.number).state.weights, {}, state().best, state().best_step});
  }
  void on(KeepBest& /*keep*/) { adopt({state().step, state().weights, {}, state().weights, state().step}); }
  void on(Donate& donate) { tell(donate.to, Role::member, StateCopy{donate.generation, state()}); }

  void on(StateCopy& copy) {
    const ModelState& given = copy.state;
    require(given.weights.size() == checked().size && (given.best.empty() || given.best.size() == checked().size),
            "a node sent a state of the wrong size");
    adopt(given);
  }

 private:
  struct Seat {
    std::optional<Leg> leg{};
    bool has_begun = false;
    /// It is sent again if the link broke meanwhile.
    std::optional<LegReport> report{};
  };

  void receive(Envelope& envelope) override { dispatch(*this, envelope); }
  void begin_with(const ModelState& first) override {
    adopt({first.step, first.weights, {}, first.best, first.best_step});
  }

  void begin(Seat& seat) {
    seat.has_begun = true;
    const std::uint64_t from = seat.leg->from.state;
    tell({Role::coach, seat.leg->seat}, Coaching{seat.leg, from == 0 ? MemberState{} : states_.at(from)});
  }

  std::map<std::uint64_t, MemberState> states_;
  std::vector<Seat> seats_;
};

}  // namespace

std::shared_ptr<Actor> make_vault(const Casting& casting) { return std::make_shared<Vault>(casting); }

}  // namespace troupe
