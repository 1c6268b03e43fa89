#include "actors/topologies/population/registry.hpp"

#include <algorithm>
#include <ranges>

namespace troupe {

void StateRegistry::install(StateId id, const LocalState& state) {
  const std::uint64_t number = run_.new_number();
  states_[id] = {.number = number, .holders = {context_.node()}, .own = state};
  ids_[number] = id;
  context_.tell(context_.node(), {Role::model}, StateSent{number, state});
}

StateRegistry::Record StateRegistry::record() const {
  Record record{.first_step = first_step_, .has_root = has_root_};
  for (const auto& [id, state] : states_) record.numbers[id] = state.number;
  return record;
}

void StateRegistry::take_over(const Record& record, std::vector<Reply<HeldStates>> held) {
  first_step_ = record.first_step;
  has_root_ = record.has_root;
  for (const auto& [id, number] : record.numbers) {
    for (auto& [node, store] : held) {
      if (!store.numbers.contains(number)) continue;
      State& state = states_[ids_[number] = id];
      state.number = number;
      state.holders.insert(node);
      if (node == context_.node()) state.own = std::move(store.states.at(number));
    }
  }
}

// Membership

std::vector<StateRegistry::Route> StateRegistry::keep_up() {
  std::vector<Route> lost;
  if (std::exchange(generation_, nodes_.generation()) != nodes_.generation()) lost = begin_generation();
  std::erase_if(unsafe_, [this](StateId id) { return !states_.contains(id) || secure(states_.at(id)); });
  let_leavers_go();
  return lost;
}

// Any message may have been lost with a link, so all that is open is asked again.
std::vector<StateRegistry::Route> StateRegistry::begin_generation() {
  const auto is_gone = [this](NodeId node) { return nodes_.find(node) == nullptr; };
  for (auto& [id, state] : states_) {
    std::erase_if(state.holders, is_gone);
    state.asked.clear();
    unsafe_.insert(id);
    if (state.holders.empty()) ids_.erase(state.number);
  }
  std::erase_if(states_, [](const auto& entry) { return entry.second.holders.empty(); });
  std::vector<Route> lost;
  std::erase_if(intervals_, [&](const auto& entry) {
    const bool is_lost = is_gone(entry.second.slot.node) || !is_held(entry.second.route.from);
    is_lost ? lost.push_back(entry.second.route) : send_interval(entry.first, entry.second);
    return is_lost;
  });
  find_free_slots();
  return lost;
}

void StateRegistry::find_free_slots() {
  free_slots_.clear();
  for (const NodeList::Entry& entry : nodes_.entries()) {
    for (std::uint32_t i = 0; !entry.leaving && i < entry.peer.trainers; ++i) {
      const auto is_there = [&](const Out& out) { return out.slot.node == entry.peer.id && out.slot.index == i; };
      if (std::ranges::none_of(std::views::values(intervals_), is_there))
        free_slots_.push_back({entry.peer.id, i, entry.peer.first_trainer + i});
    }
  }
  // From the back, every node gets a first interval before any gets a second.
  std::ranges::sort(free_slots_, std::greater(),
                    [](const TrainerSlot& slot) { return std::pair(slot.index, slot.trainer); });
}

bool StateRegistry::secure(State& state) {
  const bool is_on_leader = state.holders.contains(context_.node());
  // Unless another node could take over, the run does not outlive the leader, and what is there needs no copy.
  if (is_on_leader && nodes_.voters().size() == 1) return true;
  std::size_t copies = is_on_leader ? 1 : 0;
  std::vector<NodeId> others;
  for (const NodeList::Entry& entry : nodes_.entries()) {
    if (entry.leaving || entry.peer.id == context_.node()) continue;
    state.holders.contains(entry.peer.id) ? void(++copies) : others.push_back(entry.peer.id);
  }
  if (is_on_leader && others.empty()) return true;
  if (copies >= 2) return true;
  if (state.asked.empty())
    bring(ids_.at(state.number), others.empty() ? context_.node() : others[state.number % others.size()]);
  return false;
}

void StateRegistry::let_leavers_go() {
  for (const NodeList::Entry& entry : nodes_.entries()) {
    const NodeId node = entry.peer.id;
    if (!entry.leaving || std::ranges::any_of(unsafe_, [&](StateId id) { return is_on(id, node); })) continue;
    nodes_.find(node)->may_leave =
        std::ranges::none_of(std::views::values(intervals_), [&](const Out& out) { return out.slot.node == node; });
  }
}

// Intervals

std::optional<NodeId> StateRegistry::free_node() const {
  return free_slots_.empty() ? std::nullopt : std::optional(free_slots_.back().node);
}

void StateRegistry::send(const Route& route) {
  const bool lacks_root = route.from.branch == 0 && has_root_ && !states_.contains(route.from);
  if (lacks_root || (!route.member && route.steps.begin < first_step_))
    throw Unrecoverable(
        "a member lost its last copy, and so did the state that it started from; resume from a checkpoint");
  const std::uint64_t number = run_.new_number();
  send_interval(number, intervals_[number] = {route, free_slots_.back()});
  free_slots_.pop_back();
}

void StateRegistry::send_interval(std::uint64_t number, const Out& out) const {
  const CheckedJob& checked = run_.checked();
  const auto& [route, slot] = out;
  context_.tell(slot.node, {Role::model},
                Interval{.number = number,
                         .keeps = route.to != route.from,
                         .slot = slot.index,
                         .trainer = slot.trainer,
                         .from = route.from.branch == 0 && !states_.contains(route.from)
                                     ? StateLocation{}
                                     : location_of(states_.at(route.from), slot.node),
                         .stretch = lineages_.branches.at(route.to.branch).stretch,
                         .steps = route.steps,
                         .total_steps = run_.partitioner().total_steps(),
                         .validates = route.member && population_.ranks_by_validation,
                         .measures = checked.wants_gradient_norms()});
}

std::optional<StateRegistry::Route> StateRegistry::collect(NodeId from, const IntervalReport& report) {
  const auto out = intervals_.extract(report.number);
  if (!out) return std::nullopt;
  const auto& [route, slot] = out.mapped();
  if (!nodes_.find(from)->leaving) free_slots_.push_back(slot);
  if (route.to != route.from && !report.failure) {
    ids_.erase(states_[route.to].number);
    states_[route.to] = {.number = report.number, .holders = {from}, .own = report.made};
    ids_[report.number] = route.to;
    unsafe_.insert(route.to);
  }
  return route;
}

void StateRegistry::give_up_members_intervals() {
  std::erase_if(intervals_, [](const auto& entry) { return entry.second.route.member.has_value(); });
  find_free_slots();
}

// States

void StateRegistry::collect(NodeId from, Obtained obtained) {
  const auto id = ids_.find(obtained.number);
  if (id == ids_.end()) return;
  State& state = states_.at(id->second);
  state.holders.insert(from);
  state.asked.erase(from);
  if (from == context_.node()) state.own = std::move(obtained.state);
}

bool StateRegistry::is_on(StateId id, NodeId node) const {
  const auto state = states_.find(id);
  return id.branch == 0 || (state != states_.end() && state->second.holders.contains(node));
}

StateLocation StateRegistry::location_of(const State& state, NodeId asker) const {
  std::vector<NodeId> holders(state.holders.begin(), state.holders.end());
  if (holders.size() > 1) std::erase(holders, context_.node());
  return {state.number, holders[(state.number + asker) % holders.size()]};
}

StateRegistry::Route StateRegistry::way_to(StateId lost) const {
  while (true) {
    const Branch& branch = lineages_.branches.at(lost.branch);
    const auto later = states_.lower_bound(lost);
    if (later != states_.begin() && std::prev(later)->first.branch == lost.branch)
      return {std::prev(later)->first, lost, {std::prev(later)->first.step, lost.step}};
    if (is_held(branch.parent)) return {branch.parent, lost, {branch.stretch.step, lost.step}};
    lost = branch.parent;
  }
}

bool StateRegistry::provide(StateId id) {
  if (is_held(id)) return true;
  if (!free_node()) return false;
  const Route route = way_to(id);
  if (std::ranges::any_of(std::views::values(intervals_), [&](const Out& out) { return out.route.to == route.to; }))
    return false;
  run_.node().log.warn("member {} had no copy left, and takes steps {} to {} again",
                       lineages_.branches.at(route.to.branch).stretch.member, route.steps.begin + 1, route.steps.end);
  send(route);
  return false;
}

bool StateRegistry::bring(StateId id, NodeId node) {
  if (is_on(id, node)) return true;
  if (provide(id) && states_.at(id).asked.insert(node).second)
    context_.tell(node, {Role::model}, Obtain{location_of(states_.at(id), node)});
  return false;
}

void StateRegistry::keep_only(const std::set<StateId>& needed) {
  // The root, if there is one, is the weights that all members start from.
  std::set<StateId> kept = {StateId{}};
  Retain retain;
  for (const StateId id : needed) kept.insert(is_held(id) ? id : way_to(id).from);
  for (const auto& [number, out] : intervals_) {
    kept.insert(out.route.from);
    retain.numbers.insert(number);
  }
  std::erase_if(states_, [&](const auto& entry) { return !kept.contains(entry.first); });
  std::erase_if(ids_, [&](const auto& entry) { return !kept.contains(entry.second); });
  for (const auto& [number, id] : ids_) retain.numbers.insert(number);
  for (const NodeList::Entry& entry : nodes_.entries()) context_.tell(entry.peer.id, {Role::model}, retain);
}

}  // namespace troupe
