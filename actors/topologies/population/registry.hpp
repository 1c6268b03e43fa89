#pragma once

#include "actors/topologies/population/topology.hpp"

namespace troupe {

/// The driver's record of which nodes hold which members' states, and of the intervals that are out. It has each state
/// copied to a second node. One that is lost anyway is made again, from its nearest ancestor that some node still
/// holds.
class StateRegistry {
 public:
  /// An interval, as the driver knows it. The member is only scored if `to` is `from`.
  struct Route {
    StateId from{};
    StateId to{};
    Range steps{};
    /// Nothing if it only makes a lost state again.
    std::optional<std::uint32_t> member{};
  };

  /// What a successor needs. It asks the nodes which of the states they hold.
  struct Record {
    std::map<StateId, std::uint64_t> numbers{};
    /// Earlier steps were those of a run that this one resumes, whose limits and schedule may have differed.
    std::uint64_t first_step = 0;
    /// The members start from the weights of `model.init`, and not from their seeds.
    bool has_root = false;

    void serialize(auto& archive) { archive(numbers, first_step, has_root); }
  };

  StateRegistry(Coordinator& coordinator, const CheckedPopulation& population, const LineageTree& lineages)
      : run_(coordinator), population_(population), lineages_(lineages) {}

  /// Of a checkpoint, on the leader.
  void install(StateId id, const LocalState& state);
  [[nodiscard]] Record record() const;
  void take_over(const Record& record, std::vector<Reply<HeldStates>> held);
  /// Follows a change of membership, makes second copies, and lets nodes leave that are no longer needed. Call it
  /// after each message, while the membership is settled. Returns the intervals that were lost with their nodes.
  std::vector<Route> keep_up();
  /// Returns the interval's route, unless it has been given up.
  std::optional<Route> collect(NodeId from, const IntervalReport& report);
  void collect(NodeId from, Obtained obtained);

  /// A free trainer's, if there is one.
  [[nodiscard]] std::optional<NodeId> free_node() const;
  /// To a trainer of the node that `free_node` gave. Throws Unrecoverable if it would not make the same state again.
  void send(const Route& route);
  void give_up_members_intervals();
  [[nodiscard]] bool has_intervals_out() const { return !intervals_.empty(); }

  [[nodiscard]] bool is_on(StateId id, NodeId node) const;
  [[nodiscard]] bool is_held(StateId id) const { return id.branch == 0 || states_.contains(id); }
  /// False for a state that the checkpoint of a resumed run left out.
  [[nodiscard]] bool can_provide(StateId id) const { return is_held(id) || id.step > first_step_; }
  /// Each of these returns whether it is so, and otherwise sees to it.
  bool provide(StateId id);
  bool bring(StateId id, NodeId node);
  /// Whether any one node could go without a loss. The leader counts only if another could take over.
  [[nodiscard]] bool is_safe() const { return unsafe_.empty(); }

  [[nodiscard]] std::uint64_t number_of(StateId id) const { return states_.at(id).number; }
  /// It must be on the leader.
  [[nodiscard]] const LocalState& own(StateId id) const { return states_.at(id).own; }
  /// Has all other states dropped, apart from those that intervals or lost states depend on.
  void keep_only(const std::set<StateId>& needed);

 private:
  struct State {
    std::uint64_t number = 0;
    std::set<NodeId> holders{};
    std::set<NodeId> asked{};
    LocalState own{};
  };

  struct TrainerSlot {
    NodeId node = 0;
    std::uint32_t index = 0;
    std::uint32_t trainer = 0;
  };

  struct Out {
    Route route;
    TrainerSlot slot;
  };

  std::vector<Route> begin_generation();
  void find_free_slots();
  bool secure(State& state);
  void let_leavers_go();
  void send_interval(std::uint64_t number, const Out& out) const;
  [[nodiscard]] StateLocation location_of(const State& state, NodeId asker) const;
  /// The first interval on the way to a lost state.
  [[nodiscard]] Route way_to(StateId lost) const;

  Coordinator& run_;
  const CheckedPopulation& population_;
  const LineageTree& lineages_;
  ActorContext& context_ = run_.context();
  NodeList& nodes_ = run_.nodes();

  std::uint64_t first_step_ = run_.progress().step;
  bool has_root_ = run_.checked().saved_settings.contains("model.init");
  std::uint64_t generation_ = 0;
  /// Each has a holder.
  std::map<StateId, State> states_;
  std::map<std::uint64_t, StateId> ids_;
  std::set<StateId> unsafe_;
  std::map<std::uint64_t, Out> intervals_;
  std::vector<TrainerSlot> free_slots_;
};

}  // namespace troupe
