#pragma once

#include "actors/election.hpp"
#include "actors/factories.hpp"
#include "troupe/random.hpp"

namespace troupe {

/// The part of a node agent that keeps its node in the cluster. It finds the leader, makes the links of each roster,
/// and holds the leader's records. When the leader is lost it votes, and if it wins it starts a coordinator.
class Participant : public Actor {
 public:
  void start() override;

  void on(LinkUp& link);
  void on(LinkDown& link);
  void on(Roster& roster);
  void on(StateCopy& copy);
  void on(HeldRecord& held);
  void on(Ping& ping);
  void on(VoteRequest& request);
  void on(Vote& vote);
  void on(Elected& news);
  void on(SteppedDown& news);

 protected:
  /// Each of the `others` is sent every roster.
  Participant(const ActorArgs& args, std::vector<ActorId> others, LeadersActors leaders);

  [[nodiscard]] const std::vector<ActorId>& others() const { return others_; }
  [[nodiscard]] bool has_joined() const { return has_joined_; }
  /// To the coordinator. Without one, it waits until the node has joined.
  void pass_on(std::any message);
  /// The node's run is ending, so it neither votes nor joins again.
  void withdraw();

  /// With all but the node's place in the cluster.
  [[nodiscard]] virtual Hello hello() const = 0;
  /// Called when the leader has been lost. It may end the node's run.
  virtual void on_leader_lost() = 0;
  virtual void drop_out(const Stop& why) = 0;

 private:
  void receive(Envelope& envelope) override;
  void dial(NodeId peer, const std::string& address);
  void hang_up(NodeId peer);
  void join(NodeId leader, const std::string& own_address);
  void confirm_roster();
  void acknowledge(std::int64_t sent_at);
  [[nodiscard]] const Peer* own_peer() const;

  void part_from_leader();
  void lose_leader(const std::string& cause);
  void on_search_failed(const LinkDown& link);
  [[nodiscard]] bool expects_successor() const { return election_.may_stand() || roster_.allows_takeover(); }
  [[nodiscard]] std::map<NodeId, std::string> known_addresses() const;
  void search();
  void try_again_after(Seconds wait);
  void try_again();

  void take_over();
  void step_down(const SteppedDown& news);
  [[nodiscard]] Elected elected() const;
  void call_first_address_later();

  std::vector<ActorId> others_;
  LeadersActors leaders_;
  /// While it leads.
  std::shared_ptr<Lease> lease_;
  Election election_{context()};
  Random random_{context().node()};

  /// For each peer with a link, the address at which that one reaches this node.
  std::map<NodeId, std::string> linked_;
  std::set<NodeId> dialling_;
  bool has_joined_ = false;
  bool has_withdrawn_ = false;
  /// How often it has joined a leader or lost one. Timers from before then do nothing.
  std::uint64_t changes_ = 0;
  std::vector<std::any> held_messages_;

  Roster roster_;
  bool has_roster_from_leader_ = false;
  bool is_confirmed_ = false;
  /// By sender.
  std::map<NodeId, StateCopy> copies_;

  // While it has no leader.
  Time gives_up_at_;
  std::string last_failure_;
  bool is_searching_ = false;
  std::uint32_t tries_ = 0;
};

}  // namespace troupe
