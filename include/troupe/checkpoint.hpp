#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <utility>

#include "troupe/model.hpp"
#include "troupe/weights.hpp"

namespace troupe {

struct CheckpointContents;

/// All that a run needs to go on: weights, optimizer, schedule, data position and listeners. Copies share it.
class TROUPE_API Checkpoint {
 public:
  /// Throws InputError, naming the cause, if the file is damaged or is no checkpoint.
  static Checkpoint load(const std::filesystem::path& file);
  /// Atomic: if it throws, or the process dies, an earlier file of that name is whole.
  void save(const std::filesystem::path& file) const;

  [[nodiscard]] std::uint64_t step() const;
  [[nodiscard]] Weights weights() const;
  [[nodiscard]] const Settings& settings() const;

 private:
  friend struct CheckpointContents;
  explicit Checkpoint(std::shared_ptr<const CheckpointContents> contents) : contents_(std::move(contents)) {}

  std::shared_ptr<const CheckpointContents> contents_;
};

/// The newest checkpoint that the `checkpoints` listener left in a folder, if there is one.
TROUPE_API std::optional<Checkpoint> latest_checkpoint(const std::filesystem::path& folder);

}  // namespace troupe
