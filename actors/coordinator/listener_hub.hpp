#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "actors/coordinator/node_list.hpp"
#include "actors/job/checked_job.hpp"
#include "actors/runtime/context.hpp"

namespace troupe {

/// Brings events to the listeners of all nodes. Those that decide hear an event first, and those that watch once
/// the replies are in and the record that has them is committed.
class ListenerHub {
 public:
  static constexpr std::uint64_t all_events = UINT64_MAX;

  ListenerHub(ActorContext& context, const CheckedJob& checked, const NodeList& nodes)
      : context_(context), checked_(checked), nodes_(nodes) {}

  void tell_deciders(const Event& event);
  /// For an event from before the run's start, which the deciders' restored states do not yet reflect.
  void tell_only_deciders(const Event& event) { awaited_ = tell_local(ListenerMode::decide, event); }
  /// By name. A decider that is not listed starts with none.
  void restore_deciders(const std::map<std::string, ListenerState>& states);
  /// Keeps the event that the deciders have answered, if there is one, until the record of that index is committed.
  void hold_for_watchers(std::uint64_t record);
  void tell_watchers(std::uint64_t committed_record);
  /// Each node adds its latest weights to a validation's event, so training must wait while one is held.
  [[nodiscard]] bool holds_weights() const;
  /// Watchers answer the end too.
  void tell_watchers_the_end(const Result& result);
  /// For a node or a remote watcher that comes to a run which has started.
  void welcome(NodeId newcomer, const StartEvent& start);

  // Remote watchers are processes that watch a run without being in it.

  /// Returns whether it is new.
  bool hear_from(NodeId watcher, const Watch& watch);
  void forget(NodeId watcher) { remote_watchers_.erase(watcher); }
  void tell_remote_watchers(const Event& event);
  /// So that they can find a successor.
  void show_roster(const Roster& roster);

  /// Whether training began, and no listener refused it.
  [[nodiscard]] bool has_started() const { return watchers_started_; }
  [[nodiscard]] bool awaits_replies() const { return awaited_ > 0; }
  /// Once the last one is in, returns them all in the order of the job's listeners.
  std::vector<ListenerReply> collect(ListenerReply reply);

 private:
  struct RemoteWatcher {
    std::uint64_t told = 0;
    std::uint64_t heard = 0;
    std::uint64_t generation = 0;
  };

  void tell_remote_watcher(NodeId id, const Event& event);
  /// Returns how many it told.
  std::size_t tell_local(ListenerMode mode, const Event& event);
  void tell_node(NodeId node, const Event& event) const;

  ActorContext& context_;
  const CheckedJob& checked_;
  const NodeList& nodes_;
  std::size_t awaited_ = 0;
  std::vector<ListenerReply> replies_;
  std::optional<Event> for_watchers_;
  std::deque<std::pair<std::uint64_t, Event>> held_;
  std::map<NodeId, RemoteWatcher> remote_watchers_;
  bool watchers_started_ = false;
};

}  // namespace troupe
