#pragma once

#include <array>
#include <memory>

#include "comm/messages.hpp"
#include "models/blocks.hpp"
#include "models/row_rules.hpp"
#include "storage/sample_queue.hpp"
#include "troupe/job.hpp"

namespace troupe {

class LiveTables;

struct CheckedTable {
  Table table;
  TableOptions options;
  RowRule rule;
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
  /// With the values that a run starts from.
  [[nodiscard]] Hyperparameters hyperparameters() const;

  Job job;
  /// Only for its const functions: each trainer makes its own.
  std::unique_ptr<const Model> model;
  ModelSpec spec;
  std::shared_ptr<const std::vector<Tensor>> tensors;
  std::size_t size = 0;
  Metrics metrics;
  std::unique_ptr<const Rule> rule;
  std::vector<Block> blocks;
  /// The job's, and then one for all other tensors.
  std::vector<ParameterGroup> groups;
  /// For each tensor.
  std::vector<std::size_t> group_of;
  std::uint64_t portions = 1;
  /// Nothing under other topologies.
  std::optional<ParameterServer> server;
  std::vector<CheckedTable> tables;
  /// Null without tables.
  std::shared_ptr<LiveTables> live_tables;
  std::array<Schema, 3> schemas;
  std::array<Holding, 3> holdings;
  std::array<bool, 3> local{};
  std::shared_ptr<SampleQueue> stream;
  /// With names made unique.
  std::vector<ListenerSpec> listeners;
  /// What nodes must agree on.
  Settings shared_settings;
  /// What a checkpoint must agree on.
  Settings saved_settings;
};

void require_at_least_zero(std::string_view key, double value);
void add_under(Settings& settings, std::string_view prefix, const Settings& added);

constexpr const char* lr_name = "optimizer.lr";
constexpr const char* weight_decay_name = "optimizer.weight_decay";

/// Throws InputError unless `name` is one of `known` and can take the value.
void check_change(const Hyperparameters& known, const std::string& name, double value);

}  // namespace troupe
