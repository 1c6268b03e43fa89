#pragma once

#include "actors/mail.hpp"
#include "actors/node.hpp"

namespace troupe {

/// What the replicas of a round begin from. The maps are by replica.
struct Beginnings {
  LocalRound round{};
  ModelState common{};
  std::map<std::uint32_t, ReplicaState> states{};
  std::map<std::uint32_t, ReplicaState> gifts{};
};

/// Whether the round ends in the replicas' mean. Under gossip, only one without steps does.
bool takes_mean(const CheckedJob& checked, const LocalRound& round);

/// The weights that replicas go on from, in a state that all have in common.
const Floats& training_weights(const CheckedJob& checked, const ModelState& common, std::uint64_t earlier_rounds);

/// One trainer's replicas in a round, one after another. Its arithmetic is for that trainer's thread.
class Lane {
 public:
  struct Outcome {
    std::map<std::uint64_t, LegStep> steps{};
    /// The replicas' shares of the mean: of the weights, and then of each averaged slot.
    std::vector<Term> terms{};
    std::map<std::uint32_t, ReplicaState> states{};
    std::vector<SharedSigns> signs{};
  };

  Lane(const Node& node, std::shared_ptr<const Beginnings> from, Range replicas)
      : node_(node), from_(std::move(from)), left_(replicas) {}

  /// Goes on to the first step, or through one whose gradient has been computed to the next.
  void advance(std::optional<Computed> computed = std::nullopt);
  [[nodiscard]] bool is_done() const { return left_.size() == 0; }
  /// Of the step that is next, until it is done.
  [[nodiscard]] Work work() const;
  [[nodiscard]] Outcome& outcome() { return outcome_; }

 private:
  [[nodiscard]] const CheckedReplicas& replicas() const { return node_.checked.replicas.value(); }
  [[nodiscard]] std::uint32_t replica() const { return static_cast<std::uint32_t>(left_.begin); }
  [[nodiscard]] std::uint64_t place_in_line() const;
  [[nodiscard]] Range batches() const;
  [[nodiscard]] Assignment assignment(std::uint64_t turn) const;

  void begin_replica();
  void take_gifts(const Outset& outset);
  void take_step(Computed computed);
  void end_replica();
  [[nodiscard]] Term share_of_mean() const;
  void share_signs();

  const Node& node_;
  std::shared_ptr<const Beginnings> from_;
  Range left_;
  Outcome outcome_;

  // Of the replica in hand.
  MemberState now_;
  ReplicaState own_;
  Floats first_weights_;
  std::uint64_t turn_ = 0;
  double weight_ = 0;
  std::vector<double> statistics_;
};

}  // namespace troupe
