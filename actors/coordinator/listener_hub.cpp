#include "actors/coordinator/listener_hub.hpp"

#include <algorithm>

namespace troupe {

std::size_t ListenerHub::tell_local(ListenerMode mode, const Event& event) {
  std::size_t count = 0;
  for (std::uint32_t i = 0; i < checked_.listeners.size(); ++i) {
    if (checked_.listeners[i].mode != mode) continue;
    context_.tell(context_.node(), {Role::listener, i}, Announce{event});
    ++count;
  }
  return count;
}

void ListenerHub::tell_node(NodeId node, const Event& event) const {
  if (std::ranges::count(checked_.listeners, ListenerMode::watch_on_every_node, &ListenerSpec::mode) == 0) return;
  context_.tell(node, {Role::node_agent}, Announce{event});
}

void ListenerHub::tell_deciders(const Event& event) {
  awaited_ = tell_local(ListenerMode::decide, event);
  if (!std::holds_alternative<Result>(event)) for_watchers_ = event;
}

void ListenerHub::restore_deciders(const std::map<std::string, ListenerState>& states) {
  for (std::uint32_t i = 0; i < checked_.listeners.size(); ++i) {
    if (checked_.listeners[i].mode != ListenerMode::decide) continue;
    const auto found = states.find(checked_.listeners[i].name);
    context_.send({Role::listener, i},
                  {context_.node(), RestoreListener{found == states.end() ? ListenerState() : found->second}});
  }
}

void ListenerHub::hold_for_watchers(std::uint64_t record) {
  if (for_watchers_) held_.emplace_back(record, *std::exchange(for_watchers_, std::nullopt));
}

void ListenerHub::tell_watchers(std::uint64_t committed_record) {
  for (; !held_.empty() && held_.front().first <= committed_record; held_.pop_front()) {
    const Event& event = held_.front().second;
    watchers_started_ = true;
    tell_local(ListenerMode::watch, event);
    tell_remote_watchers(event);
    for (const NodeList::Entry& entry : nodes_.entries()) {
      if (entry.has_state) tell_node(entry.peer.id, event);
    }
  }
}

bool ListenerHub::holds_weights() const {
  return std::ranges::any_of(held_,
                             [](const auto& held) { return std::holds_alternative<ValidationEvent>(held.second); });
}

void ListenerHub::tell_watchers_the_end(const Result& result) {
  if (watchers_started_) awaited_ = tell_local(ListenerMode::watch, result);
}

void ListenerHub::welcome(NodeId newcomer, const StartEvent& start) {
  if (watchers_started_)
    remote_watchers_.contains(newcomer) ? tell_remote_watcher(newcomer, start) : tell_node(newcomer, start);
}

bool ListenerHub::hear_from(NodeId watcher, const Watch& watch) {
  const auto [found, is_new] = remote_watchers_.try_emplace(watcher);
  found->second.heard = watch.heard;
  return is_new;
}

void ListenerHub::tell_remote_watchers(const Event& event) {
  for (const auto& [id, watcher] : remote_watchers_) tell_remote_watcher(id, event);
}

void ListenerHub::show_roster(const Roster& roster) {
  for (auto& [id, watcher] : remote_watchers_) {
    if (std::exchange(watcher.generation, roster.generation) != roster.generation)
      context_.tell(id, {Role::listener}, roster);
  }
}

// What a slow watcher has not heard would pile up here, so it misses steps first, and then all but the end.
void ListenerHub::tell_remote_watcher(NodeId id, const Event& event) {
  constexpr std::uint64_t most_unheard = 2048;
  RemoteWatcher& watcher = remote_watchers_.at(id);
  const std::uint64_t room = std::holds_alternative<StepEvent>(event) ? most_unheard / 2 : most_unheard;
  if (watcher.told - watcher.heard >= room && !std::holds_alternative<Result>(event)) return;
  ++watcher.told;
  context_.tell(id, {Role::listener}, Announce{event});
}

std::vector<ListenerReply> ListenerHub::collect(ListenerReply reply) {
  // A run that a listener refuses at its start leaves no trace in the logs.
  if (reply.threw && !watchers_started_) for_watchers_.reset();
  replies_.push_back(std::move(reply));
  if (--awaited_ > 0) return {};
  std::ranges::sort(replies_, {}, &ListenerReply::listener);
  return std::exchange(replies_, {});
}

}  // namespace troupe
