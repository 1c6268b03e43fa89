#pragma once

#include <map>
#include <optional>
#include <vector>

#include "actors/checked_job.hpp"
#include "actors/stage/stage.hpp"
#include "comm/membership.hpp"

namespace troupe {

/// Brings events to the listeners of all nodes. Those that decide hear an event first, and those that watch once
/// the verdicts are in.
class Audience {
 public:
  Audience(Stage& stage, const CheckedJob& checked, const Membership& membership)
      : stage_(stage), checked_(checked), membership_(membership) {}

  void tell_deciders(const Event& event);
  /// For an event from before the run's start, which the deciders' restored states do not yet reflect.
  void tell_only_deciders(const Event& event) { awaited_ = tell_local(true, event); }
  /// By name. A decider that is not listed starts with none.
  void restore_deciders(const std::map<std::string, ListenerState>& states);
  /// Passes on the event that the deciders have answered, if there is one.
  void tell_watchers();
  /// Watchers answer the end too.
  void tell_watchers_the_end(const Result& result);
  /// For a node or an onlooker that comes to a run which has started.
  void welcome(NodeId newcomer, const StartEvent& start);

  // Onlookers are processes that watch a run without being in it.

  /// Returns whether it is new.
  bool hear_from(NodeId onlooker, const Watch& watch);
  void forget(NodeId onlooker) { onlookers_.erase(onlooker); }
  void tell_onlookers(const Event& event);

  /// Whether training began, and no listener refused it.
  [[nodiscard]] bool has_started() const { return watchers_started_; }
  [[nodiscard]] bool is_deliberating() const { return awaited_ > 0; }
  /// Once the last one is in, returns them all in the order of the job's listeners.
  std::vector<Verdict> collect(Verdict verdict);

 private:
  struct Onlooker {
    std::uint64_t told = 0;
    std::uint64_t heard = 0;
  };

  void tell_onlooker(NodeId id, const Event& event);
  /// Returns how many it told.
  std::size_t tell_local(bool deciding, const Event& event);
  void tell_node(NodeId node, const Event& event) const;

  Stage& stage_;
  const CheckedJob& checked_;
  const Membership& membership_;
  std::size_t awaited_ = 0;
  std::vector<Verdict> verdicts_;
  std::optional<Event> for_watchers_;
  std::map<NodeId, Onlooker> onlookers_;
  bool watchers_started_ = false;
};

}  // namespace troupe
