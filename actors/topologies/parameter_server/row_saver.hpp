#pragma once

#include "actors/topologies/parameter_server/placement.hpp"
#include "actors/topologies/parameter_server/shard_recovery.hpp"

namespace troupe {

/// Has the shards write their tables' rows for a checkpoint or the model's file, and later remove the older files.
class RowSaver {
 public:
  RowSaver(Coordinator& coordinator, const CommitLog& log, const ShardRecovery& recovery)
      : run_(coordinator), log_(log), recovery_(recovery) {}

  /// Whether any rows that it takes have been written, as they are after the last commit.
  [[nodiscard]] bool has(Need need) const;
  /// With `has_best`, the model's file gets the rows as they were at the best evaluation.
  Task<> save(Need need, bool has_best);
  [[nodiscard]] Snapshot snapshot(Need need) const;
  /// Files may have gone with their nodes.
  void forget() { saved_.clear(); }

 private:
  struct Saved {
    SavedTables tables{};
    std::uint64_t commit = 0;
  };

  [[nodiscard]] std::filesystem::path folder_for(Need need) const;
  void remove_older(const SavedTables& tables, std::uint64_t step, bool is_model) const;

  Coordinator& run_;
  const CommitLog& log_;
  const ShardRecovery& recovery_;
  std::map<Need, Saved> saved_;
};

}  // namespace troupe
