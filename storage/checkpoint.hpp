#pragma once

#include <set>

#include "core/payload.hpp"
#include "core/saved_tables.hpp"
#include "core/state.hpp"
#include "storage/progress.hpp"
#include "troupe/checkpoint.hpp"

namespace troupe {

class StoredTables;

/// One named part of a checkpoint. Its owner raises the version when its layout changes.
struct Section {
  std::uint64_t version = 1;
  Payload payload{};
};

using Sections = std::map<std::string, Section>;

/// The job's own notes, if the checkpoint's weights are of a member that has others.
constexpr const char* job_notes_section = "job_notes";

/// Null if there is none of that name. Throws InputError if it has another version.
const Payload* find_section(const Sections& sections, const std::string& name, std::uint64_t version);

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
  Notes notes{};
  /// What the topology saved.
  Sections sections{};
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
