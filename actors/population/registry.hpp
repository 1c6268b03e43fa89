#pragma once

#include <functional>

#include "actors/node.hpp"
#include "actors/stage/stage.hpp"
#include "comm/membership.hpp"
#include "storage/pedigree.hpp"

namespace troupe {

/// The coordinator's record of which nodes hold which members' states, and of the legs that are out. It has each state
/// copied to a second node. One that is lost anyway is made again, from its nearest ancestor that some node still
/// holds.
class Registry {
 public:
  /// A leg, as the coordinator knows it. The member is only scored if `to` is `from`.
  struct Route {
    Spot from{};
    Spot to{};
    Range steps{};
    /// Nothing if it only makes a lost state again.
    std::optional<std::uint32_t> member{};
  };

  Registry(const Node& node, Stage& stage, Membership& members, const Pedigree& pedigree,
           std::function<std::uint64_t()> new_number)
      : node_(node), stage_(stage), members_(members), pedigree_(pedigree), new_number_(std::move(new_number)) {}

  /// Of a checkpoint, on the coordinator's node.
  void install(Spot spot, const MemberState& state);
  /// Follows a change of membership, makes second copies, and lets nodes leave that are no longer needed. Call it
  /// after each message, while the membership is settled. Returns the legs that were lost with their nodes.
  std::vector<Route> keep_up();
  /// Returns the leg's route, unless it has been given up.
  std::optional<Route> collect(NodeId from, const LegReport& report);
  void collect(NodeId from, Obtained obtained);

  /// A free trainer's, if there is one.
  [[nodiscard]] std::optional<NodeId> free_node() const;
  /// To a trainer of the node that `free_node` gave.
  void send(const Route& route);
  void give_up_members_legs();
  [[nodiscard]] bool has_legs_out() const { return !legs_.empty(); }

  [[nodiscard]] bool is_on(Spot spot, NodeId node) const;
  [[nodiscard]] bool is_held(Spot spot) const { return spot.branch == 0 || states_.contains(spot); }
  /// Each of these returns whether it is so, and otherwise sees to it.
  bool provide(Spot spot);
  bool bring(Spot spot, NodeId node);
  /// Whether any one node but the coordinator's could go without a loss.
  [[nodiscard]] bool is_safe() const { return unsafe_.empty(); }

  [[nodiscard]] std::uint64_t number_of(Spot spot) const { return states_.at(spot).number; }
  /// It must be on the coordinator's node.
  [[nodiscard]] const MemberState& own(Spot spot) const { return states_.at(spot).own; }
  /// Has all other states dropped, apart from those that legs or lost states depend on.
  void keep_only(const std::set<Spot>& needed);

 private:
  struct State {
    std::uint64_t number = 0;
    std::set<NodeId> holders{};
    std::set<NodeId> asked{};
    MemberState own{};
  };

  struct Seat {
    NodeId node = 0;
    std::uint32_t index = 0;
    std::uint32_t trainer = 0;
  };

  struct Out {
    Route route;
    Seat seat;
  };

  std::vector<Route> begin_generation();
  void seat_trainers();
  bool secure(State& state);
  void let_leavers_go();
  void tell_leg(std::uint64_t number, const Out& out) const;
  [[nodiscard]] static Whereabouts whereabouts(const State& state, NodeId asker);
  /// The first leg on the way to a lost state.
  [[nodiscard]] Route way_to(Spot lost) const;

  const Node& node_;
  Stage& stage_;
  Membership& members_;
  const Pedigree& pedigree_;
  std::function<std::uint64_t()> new_number_;

  std::uint64_t generation_ = 0;
  /// Each has a holder.
  std::map<Spot, State> states_;
  std::map<std::uint64_t, Spot> spots_;
  std::set<Spot> unsafe_;
  std::map<std::uint64_t, Out> legs_;
  std::vector<Seat> free_seats_;
};

}  // namespace troupe
