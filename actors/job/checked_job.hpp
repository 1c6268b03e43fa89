#pragma once

#include <array>
#include <functional>
#include <memory>

#include "core/state.hpp"
#include "models/blocks.hpp"
#include "models/rollout_model.hpp"
#include "models/row_rules.hpp"
#include "models/schedules.hpp"
#include "models/state_bounds.hpp"
#include "storage/sample_queue.hpp"
#include "troupe/job.hpp"

namespace troupe {

enum class Split : std::uint8_t { train, validation, test };

/// What a node has of one split.
struct DataShare {
  /// Tells this node's local data from the others'.
  std::uint64_t key = 0;
  /// A stream's range grows, and starts above 0 if an earlier run used the stream.
  Range samples{};
  bool complete = true;

  void serialize(auto& archive) { archive(key, samples, complete); }
};

/// The settings of one optimizer step that follow the schedule.
struct Rates {
  double lr = 0;
  double weight_decay = 0;
  /// What the schedule multiplies by, for tables with a rate of their own.
  double schedule = 1;
  /// The step's number among the optimizer's, from 1.
  std::uint64_t count = 0;

  void serialize(auto& archive) { archive(lr, weight_decay, schedule, count); }
};

struct CheckedTable {
  Table table;
  TableOptions options;
  RowRule rule;
};

/// What the code that all topologies share must know of the job's.
struct TopologyTraits {
  /// The members of a population, which listeners hear of and may stop.
  std::uint32_t members = 0;
  /// Listeners hear of a round's steps together, after it.
  bool announces_by_round = false;
  /// Parameter shards hold the weights and the optimizer, so the run needs a server.
  bool uses_shards = false;
  /// Any node may hold the only copy of some state, and must pass it on before it leaves.
  bool spreads_state = false;
  /// A batch of local data has samples of one node only.
  bool batches_by_node = false;
  /// The floats that one message may have beyond a copy of the state, or a node's sums of the gradient.
  std::size_t largest_message = 0;
};

/// A job that has been found valid, with what follows from it. Nothing in it changes during a run.
struct CheckedJob {
  /// Throws InputError. `check_topology` is called once the model, the data and the optimizer have been checked.
  /// Data that `like` has too is not read again.
  CheckedJob(Job unchecked, const std::function<void(CheckedJob&)>& check_topology, const CheckedJob* like = nullptr);

  /// The job that a member's weights are of, which is this one unless members differ in their shapes.
  [[nodiscard]] const CheckedJob& of_member(std::optional<std::uint32_t> member) const {
    return member && *member < variants.size() ? *variants[*member] : *this;
  }
  [[nodiscard]] Weights latest_weights(const ModelState& state) const {
    return of_member(state.member).as_weights(state.weights, state.step);
  }
  [[nodiscard]] Weights best_weights(const ModelState& state) const {
    return of_member(state.best_member).as_weights(state.best, state.best_step, true);
  }

  [[nodiscard]] const Data& data(Split split) const;
  /// A stream stands in for validation data that the job does not have.
  [[nodiscard]] bool scores_stream() const { return stream && !job.validation; }
  /// Whether a step plays a rollout and learns from it, in place of one gradient.
  [[nodiscard]] bool plays_rollouts() const { return rollouts != nullptr && computes_gradients; }
  [[nodiscard]] std::uint64_t samples_in_a_step() const {
    return plays_rollouts() ? rollouts->layout().moves : job.batch;
  }
  /// Whether the state's vectors have this job's size. One that plays rollouts carries more in a last slot.
  [[nodiscard]] bool fits(const ModelState& state) const;
  [[nodiscard]] bool has_listener(const std::string& name) const;
  [[nodiscard]] bool wants_gradient_norms() const;
  /// What only the leader uses, and another node must agree on to take over from it.
  [[nodiscard]] Settings leaders_settings() const;
  [[nodiscard]] Weights as_weights(const Floats& values, std::uint64_t step, bool best = false) const;
  /// How many portions a batch of so many samples is cut into.
  [[nodiscard]] std::uint64_t portions_of(std::uint64_t samples) const;
  /// The mean loss as it is reported: for standardized labels, in the units that they had.
  [[nodiscard]] double loss_of(const LossSums& sums) const { return loss_scale * sums.mean_loss(); }
  /// What evaluations report, and for each whether higher is better.
  [[nodiscard]] std::map<std::string, bool> reported() const;
  /// With those of the model's scores that it has not recorded, empty.
  [[nodiscard]] Records all_records(Records recorded) const;
  /// For each tensor, how much more its gradient counts than the batch's weight says: 0 for a policy that was not
  /// used. It is empty for a model without policies.
  [[nodiscard]] std::vector<double> policy_scales(const LossSums& training) const;

  // These take the values that differ from the job's.

  [[nodiscard]] Rates rates(const Hyperparameters& changes, const SchedulePosition& position) const;
  /// What a pass gets: the host's own, and any other changes but those in the rates.
  [[nodiscard]] Hyperparameters for_passes(Hyperparameters changes) const;
  [[nodiscard]] std::shared_ptr<const Rule> rule_with(const Hyperparameters& changes) const;
  [[nodiscard]] Optimizer optimizer_with(const Hyperparameters& changes) const;
  /// After a step of every group of parameters, from a bound on the mean gradient.
  [[nodiscard]] StateBounds bounds_after(const Optimizer& optimizer, const StateBounds& before, double gradient,
                                         const Rates& rates) const;

  Job job;
  /// Only for its const functions: each trainer makes its own.
  std::shared_ptr<const Model> model;
  /// The model, if it is of this kind.
  const RolloutModel* rollouts = nullptr;
  ModelSpec spec;
  std::shared_ptr<const std::vector<Tensor>> tensors;
  std::size_t size = 0;
  Metrics metrics;
  std::shared_ptr<const Rule> rule;
  /// All that can be changed, with the values that a run starts from.
  Hyperparameters tunables;
  std::vector<Block> blocks;
  /// The job's, and then one for all other tensors.
  std::vector<ParameterGroup> groups;
  /// For each tensor.
  std::vector<std::size_t> group_of;
  std::uint64_t portions = 1;
  /// The vectors that the first state has beside the weights.
  std::size_t slots = 0;
  /// The parts of the gradient that averagers sum, in the order in which they are sent.
  std::vector<Range> buckets;
  Compression compression = Compression::none;
  TopologyTraits traits;
  /// Each member's own job, if they have any that last.
  std::vector<std::shared_ptr<const CheckedJob>> variants;
  /// What the topology has left to check once the job's notes are known.
  std::function<void(CheckedJob&)> finish_topology;
  bool computes_gradients = true;
  /// For each tensor, or empty for a model without policies.
  std::vector<std::string> policy_of;
  std::vector<CheckedTable> tables;
  /// The rows as they are, and as they were at the best evaluation. Both are null for a model without tables.
  std::shared_ptr<const Tables> latest_tables;
  std::shared_ptr<const Tables> best_tables;
  std::array<Schema, 3> schemas;
  std::array<DataShare, 3> data_shares;
  std::array<bool, 3> local{};
  std::vector<std::string> unreadable;
  /// What the training data says of itself.
  std::vector<std::string> remarks;
  /// The run was begun by Troupe 0.1, and goes on with that release's arithmetic where it has changed since.
  bool begun_by_0_1 = false;
  double loss_scale = 1;
  /// About settings that have no effect.
  std::vector<std::string> warnings;
  /// Has only the notes, which all of the run's weights share.
  Weights noted;
  std::shared_ptr<SampleQueue> stream;
  /// With names made unique.
  std::vector<ListenerSpec> listeners;
  /// What nodes must agree on.
  Settings shared_settings;
  /// What a checkpoint must agree on.
  Settings saved_settings;
};

inline double scale_of(std::span<const double> policy_scales, std::size_t tensor) {
  return tensor < policy_scales.size() ? policy_scales[tensor] : 1;
}

void require_at_least_zero(std::string_view key, double value);
void add_under(Settings& settings, std::string_view prefix, const Settings& added);

constexpr const char* lr_name = "optimizer.lr";
constexpr const char* weight_decay_name = "optimizer.weight_decay";

/// Fills `tunables`, of which a topology may then take some away.
void check_tunables(CheckedJob& checked);
void check_scheduled_changes(CheckedJob& checked);
/// Throws InputError unless `name` is one of `known` and can take the value.
void check_change(const Hyperparameters& known, const std::string& name, double value);

}  // namespace troupe
