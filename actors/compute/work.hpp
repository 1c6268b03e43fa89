#pragma once

// What feeders, trainers and averagers are asked for, and what they answer. Tensors and batches pass as handles.

#include <functional>
#include <memory>

#include "actors/job/batches.hpp"
#include "comm/node_id.hpp"

namespace troupe {

class Communicator;
class GradientEstimator;
class StagedBatch;

/// The samples of one portion.
struct Portion {
  Split split = Split::train;
  std::uint64_t epoch = 0;
  Range samples{};
  /// For errors.
  std::uint64_t step = 0;
  std::optional<std::uint64_t> members_seed{};
  std::shared_ptr<const Node> variant{};

  bool operator==(const Portion&) const = default;
};

/// To a feeder, which answers FetchedBatch and then prepares the upcoming portions.
struct Fetch {
  std::uint64_t ticket = 0;
  Portion portion{};
  std::vector<Portion> upcoming{};
  /// A batch that the trainer is done with, to be filled again.
  std::shared_ptr<Batch> spent{};
};

/// To a feeder: what it is reading is no longer wanted, and may fail to be read.
struct CancelFetch {};

struct FetchedBatch {
  std::uint64_t ticket = 0;
  std::shared_ptr<Batch> batch{};
  /// The copy on the trainer's GPU, if it has one.
  std::shared_ptr<StagedBatch> staged{};
};

/// The sum over some portions that form a subtree of the round's tree.
struct PartialSum {
  Range portions{};
  Floats gradient{};
  LossSums training{};
  LossSums scoring{};
  /// What the gradient counts as rounded to. It is stored so only if it is packed.
  Compression rounding = Compression::none;
  bool is_packed = false;
  /// In place of a gradient, what each portion has played.
  std::vector<Floats> experience{};

  /// Every pair of nodes exchanges these in each step, so an empty list takes one byte.
  void serialize(auto& archive) {
    bool has_experience = !experience.empty();
    archive(portions, gradient, training, scoring, rounding, is_packed, has_experience);
    if (has_experience) archive(experience);
  }
};

/// To a trainer, which answers Computed. It replaces any earlier work.
struct Work {
  std::uint64_t round = 0;
  Assignment now{};
  /// What will probably follow, for the feeder to prepare.
  std::vector<Assignment> next{};
  Floats weights{};
  Hyperparameters hyperparameters{};
  /// The trainer's number in the cluster.
  std::uint32_t trainer = 0;
  /// Without it, the trainer runs ahead: it keeps the result, in case the same work is asked for.
  std::optional<ActorId> reply_to{};
  /// Tables are read as they were at the best evaluation.
  bool best_rows = false;
  /// The trainer sends Advanced as the buckets of its last portion become complete.
  bool reports_buckets = false;
  /// Null unless it takes the place of the backward pass.
  std::shared_ptr<const GradientEstimator> estimator{};
  /// For a rollout, what the step before has left.
  Floats carried{};
};

/// The sums that a trainer will answer with, of which so many buckets are complete. Their losses are not.
struct Advanced {
  std::uint64_t round = 0;
  std::uint32_t local_trainer = 0;
  std::vector<PartialSum> terms{};
  std::size_t buckets = 0;
};

struct Computed {
  std::uint64_t round = 0;
  /// The trainer's number in the cluster, and on this node.
  std::uint32_t trainer = 0;
  std::uint32_t local_trainer = 0;
  /// A GPU may still be computing them, and then nobody has timed it.
  std::vector<PartialSum> terms{};
  double seconds = 0;
};

/// Terms that add up to one range of the gradient.
struct Segment {
  Range range{};
  std::vector<PartialSum> terms{};
};

/// From the averager: a step's gradient. The last additions are left to the optimizer's pass, which saves one.
struct Averaged {
  std::uint64_t round = 0;
  std::vector<Segment> segments{};
  LossSums training{};
  LossSums scoring{};
  /// This node's own parts, to find who is to blame for a non-finite sum.
  std::vector<Computed> parts{};
  double exchange_seconds = 0;
  std::uint64_t bytes_sent = 0;

  /// NCCL sums only what is on the GPUs, so a stream's scores stay this node's own.
  LossSums own_scoring{};
  /// By GPU, if NCCL is summing. It may not have finished.
  std::vector<std::shared_ptr<Communicator>> group{};
  /// Of all portions of a rollout, on the first of the step's nodes.
  std::vector<Floats> experience{};
};

/// What an optimizer step needs beside its gradient.
struct UpdateSettings {
  std::uint64_t step = 0;
  Rates rates{};
  Hyperparameters hyperparameters{};
  bool wants_norms = false;

  void serialize(auto& archive) { archive(step, rates, hyperparameters, wants_norms); }
};

/// What listeners will hear of a step that a replica or a member took by itself.
struct LocalStep {
  LossSums training{};
  double lr = 0;
  std::optional<NonFinite> fault{};
  std::map<std::string, double> norms{};

  void serialize(auto& archive) { archive(training, lr, fault, norms); }
};

/// Where a node's time went in a round, and what it sent.
struct RoundCost {
  double compute_seconds = 0;
  double exchange_seconds = 0;
  /// What one portion or replica took; 0 if the node had none.
  double portion_seconds = 0;
  std::uint64_t bytes_sent = 0;

  void serialize(auto& archive) { archive(compute_seconds, exchange_seconds, portion_seconds, bytes_sent); }
};

}  // namespace troupe
