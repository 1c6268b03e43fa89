#pragma once

#include <set>

#include "core/saved_tables.hpp"
#include "core/state.hpp"
#include "storage/pedigree.hpp"
#include "storage/progress.hpp"
#include "troupe/checkpoint.hpp"

namespace troupe {

class StoredTables;

struct CheckpointContents {
  static const CheckpointContents& of(const Checkpoint& checkpoint) { return *checkpoint.contents_; }
  [[nodiscard]] Checkpoint sealed() && {
    return Checkpoint(std::make_shared<const CheckpointContents>(std::move(*this)));
  }

  Settings settings{};
  std::vector<Tensor> tensors{};
  Progress progress{};
  ModelState state{};
  /// With no parts for a model without tables.
  SavedTables tables{};
  /// Of a population, whose leader is `state`.
  Pedigree pedigree{};
  std::map<Spot, MemberState> member_states{};
  /// Of replicas that step alone, or of the trainers under geo and elastic.
  std::map<std::uint32_t, ReplicaState> replicas{};
  Notes notes{};
  /// Those trainers' own rows.
  std::map<std::uint32_t, std::vector<RowBlock>> replica_rows{};
  /// Keeps the files of `tables` open. Null until the checkpoint is loaded or handed to a listener.
  std::shared_ptr<const StoredTables> rows{};
};

/// Waits for any vectors that are on a card.
Checkpoint on_host(const Checkpoint& checkpoint);

/// Whether the file begins as a checkpoint does.
bool is_checkpoint(const std::filesystem::path& file);
/// The names of the row files that the *.ckpt files in a folder need. It reads only their beginnings.
std::set<std::string> row_files_needed_in(const std::filesystem::path& folder);

/// The checkpoints in a folder that are named by their step, oldest first.
std::vector<std::filesystem::path> periodic_checkpoints(const std::filesystem::path& folder);
std::string periodic_checkpoint_name(std::uint64_t step);
std::optional<std::uint64_t> step_in_name(const std::filesystem::path& file);

}  // namespace troupe
