#pragma once

#include "core/state.hpp"
#include "storage/progress.hpp"
#include "troupe/checkpoint.hpp"

namespace troupe {

struct Checkpoint::Contents {
  Settings settings{};
  std::vector<Tensor> tensors{};
  Progress progress{};
  ModelState state{};
};

/// Whether the file begins as a checkpoint does.
/// Waits for any vectors that are on a card.
Checkpoint on_host(const Checkpoint& checkpoint);

bool is_checkpoint(const std::filesystem::path& file);

/// The checkpoints in a folder that are named by their step, oldest first.
std::vector<std::filesystem::path> periodic_checkpoints(const std::filesystem::path& folder);
std::string periodic_checkpoint_name(std::uint64_t step);

}  // namespace troupe
