#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "troupe/checkpoint.hpp"
#include "troupe/data.hpp"
#include "troupe/listeners.hpp"
#include "troupe/model.hpp"
#include "troupe/optimizer.hpp"

namespace troupe {

/// Sync averaging: one optimizer step on the mean gradient of each batch.
struct Sync {
  /// The parts that a batch is cut into, which is the most trainers that can work at once.
  /// 0 means the largest power of two up to batch / 32, from 1 to 16.
  std::uint32_t portions = 0;
};

using Topology = std::variant<Sync>;

/// The least precision that a GPU may compute built-in layers in. Weights, gradients and optimizer state are always
/// float32, and so is all arithmetic on the CPU.
enum class Precision : std::uint8_t {
  float32,
  /// Matrix products and convolutions round their inputs to 11 significant bits.
  tf32,
  /// Activations, and the weights that multiply them, have 8 significant bits.
  bf16,
};

/// What to compute. Where it runs is the Runtime's business, and does not change the result.
struct Job {
  ModelFactory model{};
  /// Leave it out for a model that makes its own data: its batches have a size and no columns.
  Data train{};
  Data validation{};
  /// Scored once, on the run's model.
  Data test{};

  /// The run finishes at the first limit that it reaches. With none, it runs until it is stopped or its streams
  /// close. With `steps = 0`, it only evaluates.
  std::optional<std::uint64_t> epochs{};
  std::optional<std::uint64_t> steps{};
  /// The samples behind one update, over all trainers.
  std::uint64_t batch = 128;
  std::uint64_t seed = 0;
  bool shuffle = true;
  /// Steps between validations; 0 means after each epoch. There is also one at the end.
  std::uint64_t validate_every = 0;

  Precision precision = Precision::float32;

  Optimizer optimizer = Adam{};
  std::vector<ParameterGroup> groups{};
  Clipping clip{};
  Schedule schedule{};
  Warmup warmup{};
  /// The host's own, which models read from `Pass` and which `Run::set` can change.
  Hyperparameters hyperparameters{};

  Topology topology{};
  /// Beside the model's own.
  Metrics metrics{};
  std::vector<std::shared_ptr<Listener>> listeners = {nan_stop()};

  // Only the coordinator's count; it sends the state to the other nodes.

  /// Weights to start from, matched by name.
  Weights init{};
  /// A checkpoint of this job to go on from. Limits and listeners may differ.
  std::optional<Checkpoint> resume{};
};

/// The settings that nodes and checkpoints are compared by. Throws InputError if the job is not valid.
TROUPE_API Settings describe(const Job& job);

}  // namespace troupe
