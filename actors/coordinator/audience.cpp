#include "actors/coordinator/audience.hpp"

#include <algorithm>

namespace troupe {

std::size_t Audience::tell_local(bool deciding, const Event& event) {
  std::size_t count = 0;
  for (std::uint32_t i = 0; i < checked_.listeners.size(); ++i) {
    if ((checked_.listeners[i].mode == ListenerMode::decide) != deciding) continue;
    stage_.tell(coordinator_node, {Role::listener, i}, Announce{event});
    ++count;
  }
  return count;
}

void Audience::tell_node(NodeId node, const Event& event) const {
  if (std::ranges::count(checked_.listeners, ListenerMode::watch_on_every_node, &ListenerSpec::mode) == 0) return;
  stage_.tell(node, {Role::member}, Announce{event});
}

void Audience::tell_deciders(const Event& event) {
  awaited_ = tell_local(true, event);
  if (!std::holds_alternative<Result>(event)) for_watchers_ = event;
}

void Audience::restore_deciders(const std::map<std::string, ListenerState>& states) {
  for (std::uint32_t i = 0; i < checked_.listeners.size(); ++i) {
    if (checked_.listeners[i].mode != ListenerMode::decide) continue;
    const auto found = states.find(checked_.listeners[i].name);
    stage_.send({Role::listener, i},
                {coordinator_node, RestoreListener{found == states.end() ? ListenerState() : found->second}});
  }
}

void Audience::tell_watchers() {
  if (!for_watchers_) return;
  watchers_started_ = true;
  tell_local(false, *for_watchers_);
  tell_onlookers(*for_watchers_);
  for (const Membership::Entry& entry : membership_.entries()) {
    if (entry.peer.id != coordinator_node && entry.has_state) tell_node(entry.peer.id, *for_watchers_);
  }
  for_watchers_.reset();
}

void Audience::tell_watchers_the_end(const Result& result) {
  if (watchers_started_) awaited_ = tell_local(false, result);
}

void Audience::welcome(NodeId newcomer, const StartEvent& start) {
  if (watchers_started_) onlookers_.contains(newcomer) ? tell_onlooker(newcomer, start) : tell_node(newcomer, start);
}

bool Audience::hear_from(NodeId onlooker, const Watch& watch) {
  const auto [found, is_new] = onlookers_.try_emplace(onlooker);
  found->second.heard = watch.heard;
  return is_new;
}

void Audience::tell_onlookers(const Event& event) {
  for (const auto& [id, onlooker] : onlookers_) tell_onlooker(id, event);
}

// What a slow onlooker has not heard would pile up here, so it misses steps first, and then all but the end.
void Audience::tell_onlooker(NodeId id, const Event& event) {
  constexpr std::uint64_t most_unheard = 2048;
  Onlooker& onlooker = onlookers_.at(id);
  const std::uint64_t room = std::holds_alternative<StepEvent>(event) ? most_unheard / 2 : most_unheard;
  if (onlooker.told - onlooker.heard >= room && !std::holds_alternative<Result>(event)) return;
  ++onlooker.told;
  stage_.tell(id, {Role::listener}, Announce{event});
}

std::vector<Verdict> Audience::collect(Verdict verdict) {
  // A run that a listener refuses at its start leaves no trace in the logs.
  if (verdict.threw && !watchers_started_) for_watchers_.reset();
  verdicts_.push_back(std::move(verdict));
  if (--awaited_ > 0) return {};
  std::ranges::sort(verdicts_, {}, &Verdict::listener);
  return std::exchange(verdicts_, {});
}

}  // namespace troupe
