#pragma once

#include <array>
#include <memory>

#include "comm/shard_messages.hpp"
#include "models/blocks.hpp"
#include "models/row_rules.hpp"
#include "models/schedules.hpp"
#include "storage/sample_queue.hpp"
#include "troupe/job.hpp"

namespace troupe {

class LiveTables;

struct CheckedTable {
  Table table;
  TableOptions options;
  RowRule rule;
};

/// With its defaults filled in.
struct CheckedPopulation : Population {
  /// Null under evolution strategies.
  std::shared_ptr<const SelectionRule> rule{};
  bool higher_is_better = false;
  bool ranks_by_validation = false;
  std::uint32_t ensemble = 0;
};

enum class Travels : std::uint8_t { mean, gossip, signs };

/// The topologies whose replicas step alone, as one.
struct CheckedReplicas {
  Travels travels = Travels::mean;
  std::uint32_t count = 0;
  /// The most steps of one replica in a round.
  std::uint64_t period = 1;
  /// Each replica gets one run of a round's batches, and does not take turns.
  bool takes_runs = false;
  /// How many of the optimizer's vectors are averaged: all or none.
  std::size_t averaged_slots = 0;
  // The state's last slot is the outer momentum, or else the weights whose passes are averaged.
  std::optional<OuterOptimizer> outer{};
  bool averages_passes = false;
  double probability = 0;
  float first_threshold = 0;

  [[nodiscard]] bool keep_states() const { return travels != Travels::mean; }
};

/// A job that has been found valid, with what follows from it. Nothing in it changes during a run.
struct CheckedJob {
  /// Throws InputError.
  explicit CheckedJob(Job unchecked);

  [[nodiscard]] const Data& data(Split split) const;
  /// A stream stands in for validation data that the job does not have.
  [[nodiscard]] bool scores_stream() const { return stream && !job.validation; }
  [[nodiscard]] bool has_listener(const std::string& name) const;
  [[nodiscard]] Weights as_weights(const Floats& values, std::uint64_t step, bool best = false) const;
  /// How many portions a batch of so many samples is cut into.
  [[nodiscard]] std::uint64_t portions_of(std::uint64_t samples) const;
  /// The mean loss as it is reported: for standardized labels, in the units that they had.
  [[nodiscard]] double loss_of(const Tally& tally) const { return loss_scale * tally.mean_loss(); }
  /// What evaluations report, and for each whether higher is better.
  [[nodiscard]] std::map<std::string, bool> reported() const;
  /// With those of the model's scores that it has not recorded, empty.
  [[nodiscard]] Records all_records(Records recorded) const;
  /// For each tensor, how much more its gradient counts than the batch's weight says: 0 for a policy that was not
  /// used. It is empty for a model without policies.
  [[nodiscard]] std::vector<double> policy_scales(const Tally& training) const;

  // These take the values that differ from the job's.

  [[nodiscard]] Rates rates(const Hyperparameters& changes, const SchedulePosition& position) const;
  /// What a pass gets: the host's own, and any other changes but those in the rates.
  [[nodiscard]] Hyperparameters for_passes(Hyperparameters changes) const;
  [[nodiscard]] std::shared_ptr<const Rule> rule_with(const Hyperparameters& changes) const;

  Job job;
  /// Only for its const functions: each trainer makes its own.
  std::unique_ptr<const Model> model;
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
  /// The vectors that the state has beside the weights.
  std::size_t slots = 0;
  /// What averagers sum, in the order in which it is sent.
  std::vector<Range> buckets;
  Compression compression = Compression::none;
  /// Nothing under other topologies.
  std::optional<CheckedReplicas> replicas;
  std::optional<ParameterServer> server;
  std::optional<CheckedPopulation> population;
  /// Its members are the portions of a step of sync averaging.
  std::optional<CheckedPopulation> evolution;
  bool computes_gradients = true;
  /// For each tensor, or empty for a model without policies.
  std::vector<std::string> policy_of;
  std::vector<CheckedTable> tables;
  /// Null without tables.
  std::shared_ptr<LiveTables> live_tables;
  std::array<Schema, 3> schemas;
  std::array<Holding, 3> holdings;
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

/// Fills `tunables`, and checks the job's `changes`.
void check_tunables(CheckedJob& checked);
/// Throws InputError unless `name` is one of `known` and can take the value.
void check_change(const Hyperparameters& known, const std::string& name, double value);

}  // namespace troupe
