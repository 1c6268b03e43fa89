#include "actors/population/registry.hpp"

#include <algorithm>
#include <ranges>

#include "actors/coordinator/dealer.hpp"

namespace troupe {

void Registry::install(Spot spot, const MemberState& state) {
  const std::uint64_t number = new_number_();
  states_[spot] = {.number = number, .holders = {coordinator_node}, .own = state};
  spots_[number] = spot;
  stage_.tell(coordinator_node, {Role::replica}, Lent{number, state});
}

// Membership

std::vector<Registry::Route> Registry::keep_up() {
  std::vector<Route> lost;
  if (std::exchange(generation_, members_.generation()) != members_.generation()) lost = begin_generation();
  std::erase_if(unsafe_, [this](Spot spot) { return !states_.contains(spot) || secure(states_.at(spot)); });
  let_leavers_go();
  return lost;
}

// Any message may have been lost with a link, so all that is open is asked again.
std::vector<Registry::Route> Registry::begin_generation() {
  const auto is_gone = [this](NodeId node) { return members_.find(node) == nullptr; };
  for (auto& [spot, state] : states_) {
    std::erase_if(state.holders, is_gone);
    state.asked.clear();
    unsafe_.insert(spot);
    if (state.holders.empty()) spots_.erase(state.number);
  }
  std::erase_if(states_, [](const auto& entry) { return entry.second.holders.empty(); });
  std::vector<Route> lost;
  std::erase_if(legs_, [&](const auto& entry) {
    const bool is_lost = is_gone(entry.second.seat.node) || !is_held(entry.second.route.from);
    is_lost ? lost.push_back(entry.second.route) : tell_leg(entry.first, entry.second);
    return is_lost;
  });
  seat_trainers();
  return lost;
}

void Registry::seat_trainers() {
  free_seats_.clear();
  for (const Membership::Entry& entry : members_.entries()) {
    for (std::uint32_t i = 0; !entry.leaving && i < entry.peer.trainers; ++i) {
      const auto is_there = [&](const Out& out) { return out.seat.node == entry.peer.id && out.seat.index == i; };
      if (std::ranges::none_of(std::views::values(legs_), is_there))
        free_seats_.push_back({entry.peer.id, i, entry.peer.first_trainer + i});
    }
  }
  // From the back, every node gets a first leg before any gets a second.
  std::ranges::sort(free_seats_, std::greater(), [](const Seat& seat) { return std::pair(seat.index, seat.trainer); });
}

bool Registry::secure(State& state) {
  // The run does not outlive the coordinator's node, so what is there needs no copy.
  if (state.holders.contains(coordinator_node)) return true;
  std::size_t copies = 0;
  std::vector<NodeId> others;
  for (const Membership::Entry& entry : members_.entries()) {
    if (entry.leaving || entry.peer.id == coordinator_node) continue;
    state.holders.contains(entry.peer.id) ? void(++copies) : others.push_back(entry.peer.id);
  }
  if (copies >= 2) return true;
  if (state.asked.empty())
    bring(spots_.at(state.number), others.empty() ? coordinator_node : others[state.number % others.size()]);
  return false;
}

void Registry::let_leavers_go() {
  for (const Membership::Entry& entry : members_.entries()) {
    const NodeId node = entry.peer.id;
    if (!entry.leaving || std::ranges::any_of(unsafe_, [&](Spot spot) { return is_on(spot, node); })) continue;
    members_.find(node)->may_leave =
        std::ranges::none_of(std::views::values(legs_), [&](const Out& out) { return out.seat.node == node; });
  }
}

// Legs

std::optional<NodeId> Registry::free_node() const {
  return free_seats_.empty() ? std::nullopt : std::optional(free_seats_.back().node);
}

void Registry::send(const Route& route) {
  const std::uint64_t number = new_number_();
  tell_leg(number, legs_[number] = {route, free_seats_.back()});
  free_seats_.pop_back();
}

void Registry::tell_leg(std::uint64_t number, const Out& out) const {
  const CheckedJob& checked = node_.checked;
  const auto& [route, seat] = out;
  stage_.tell(seat.node, {Role::replica},
              Leg{.number = number,
                  .keeps = route.to != route.from,
                  .seat = seat.index,
                  .trainer = seat.trainer,
                  .from = route.from.branch == 0 && !states_.contains(route.from)
                              ? Whereabouts{}
                              : whereabouts(states_.at(route.from), seat.node),
                  .stretch = pedigree_.branches.at(route.to.branch).stretch,
                  .steps = route.steps,
                  .total_steps = total_steps_of(checked, checked.holdings[0].samples.size()),
                  .validates = route.member && checked.population.value().ranks_by_validation,
                  .measures = std::ranges::any_of(checked.listeners, &ListenerSpec::wants_gradient_norms)});
}

std::optional<Registry::Route> Registry::collect(NodeId from, const LegReport& report) {
  const auto out = legs_.extract(report.number);
  if (!out) return std::nullopt;
  const auto& [route, seat] = out.mapped();
  if (!members_.find(from)->leaving) free_seats_.push_back(seat);
  if (route.to != route.from && !report.failure) {
    spots_.erase(states_[route.to].number);
    states_[route.to] = {.number = report.number, .holders = {from}, .own = report.made};
    spots_[report.number] = route.to;
    unsafe_.insert(route.to);
  }
  return route;
}

void Registry::give_up_members_legs() {
  std::erase_if(legs_, [](const auto& entry) { return entry.second.route.member.has_value(); });
  seat_trainers();
}

// States

void Registry::collect(NodeId from, Obtained obtained) {
  const auto spot = spots_.find(obtained.number);
  if (spot == spots_.end()) return;
  State& state = states_.at(spot->second);
  state.holders.insert(from);
  state.asked.erase(from);
  if (from == coordinator_node) state.own = std::move(obtained.state);
}

bool Registry::is_on(Spot spot, NodeId node) const {
  const auto state = states_.find(spot);
  return spot.branch == 0 || (state != states_.end() && state->second.holders.contains(node));
}

Whereabouts Registry::whereabouts(const State& state, NodeId asker) {
  std::vector<NodeId> holders(state.holders.begin(), state.holders.end());
  if (holders.size() > 1) std::erase(holders, coordinator_node);
  return {state.number, holders[(state.number + asker) % holders.size()]};
}

Registry::Route Registry::way_to(Spot lost) const {
  while (true) {
    const Branch& branch = pedigree_.branches.at(lost.branch);
    const auto later = states_.lower_bound(lost);
    if (later != states_.begin() && std::prev(later)->first.branch == lost.branch)
      return {std::prev(later)->first, lost, {std::prev(later)->first.step, lost.step}};
    if (is_held(branch.parent)) return {branch.parent, lost, {branch.stretch.step, lost.step}};
    lost = branch.parent;
  }
}

bool Registry::provide(Spot spot) {
  if (is_held(spot)) return true;
  if (!free_node()) return false;
  const Route route = way_to(spot);
  if (std::ranges::any_of(std::views::values(legs_), [&](const Out& out) { return out.route.to == route.to; }))
    return false;
  node_.log.warn("member {} had no copy left, and takes steps {} to {} again",
                 pedigree_.branches.at(route.to.branch).stretch.member, route.steps.begin + 1, route.steps.end);
  send(route);
  return false;
}

bool Registry::bring(Spot spot, NodeId node) {
  if (is_on(spot, node)) return true;
  if (provide(spot) && states_.at(spot).asked.insert(node).second)
    stage_.tell(node, {Role::replica}, Obtain{whereabouts(states_.at(spot), node)});
  return false;
}

void Registry::keep_only(const std::set<Spot>& needed) {
  // The root, if there is one, is the weights that all members start from.
  std::set<Spot> kept = {Spot{}};
  Retain retain;
  for (const Spot spot : needed) kept.insert(is_held(spot) ? spot : way_to(spot).from);
  for (const auto& [number, out] : legs_) {
    kept.insert(out.route.from);
    retain.numbers.insert(number);
  }
  std::erase_if(states_, [&](const auto& entry) { return !kept.contains(entry.first); });
  std::erase_if(spots_, [&](const auto& entry) { return !kept.contains(entry.second); });
  for (const auto& [number, spot] : spots_) retain.numbers.insert(number);
  for (const Membership::Entry& entry : members_.entries()) stage_.tell(entry.peer.id, {Role::replica}, retain);
}

}  // namespace troupe
