#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include "troupe/averaging.hpp"
#include "troupe/checkpoint.hpp"
#include "troupe/data.hpp"
#include "troupe/listeners.hpp"
#include "troupe/model.hpp"
#include "troupe/optimizer.hpp"
#include "troupe/population.hpp"

namespace troupe {

/// Shards own the weights and the optimizer. Trainers pull what a batch needs, and push what they made of it.
/// A mode leaves the others' settings aside, and the run warns of any that were changed.
struct ParameterServer {
  enum class Mode : std::uint8_t {
    /// Each gradient is applied as it arrives.
    async,
    /// As `async`, but trainers wait, so that at most `staleness` steps come between a pull and its push.
    bounded,
    /// One step at a time, on the mean gradient of its `portions`.
    sync,
    /// Trainers step a copy of their own, and every `period` steps add their share of its change to the shards.
    geo,
    /// EASGD: every `period` steps, a trainer's copy and the shards each move towards the other by `elasticity`.
    elastic,
  };

  Mode mode = Mode::async;
  std::uint32_t staleness = 4;
  /// For the mode sync, as under `Sync`.
  std::uint32_t portions = 0;
  std::uint32_t period = 10;
  double elasticity = 0.5;
  /// Under async and bounded, the batches that a trainer has at once: with 2, it pulls for one while it computes
  /// the other. 0 means 2 for a model with tables, and otherwise 1, since stale gradients hurt dense models.
  std::uint32_t in_flight = 0;
};

class Method;

/// How the nodes train together. The last is a method of your own: see troupe/method.hpp.
using Topology = std::variant<Sync, LocalSgd, Mixing, Gossip, ThresholdSharing, ParameterServer, Population,
                              std::shared_ptr<const Method>>;

/// Every so many steps, multiplies each row's count of sightings by `decay`, and drops rows that are rare or old.
struct Shrink {
  /// 0 means never.
  std::uint64_t every_steps = 0;
  double decay = 0.98;
  double min_count = 1;
  /// Rows that no batch has had for more steps than this go too. 0 means no limit.
  std::uint64_t max_idle_steps = 0;
};

struct TableOptions {
  /// Unset: the job's. The schedule applies to both.
  std::optional<RowOptimizer> optimizer{};
  /// A key gets its row when it has been trained on this many times. Until then, only a count is kept.
  std::uint32_t admit_after = 1;
  /// Over all shards; 0 means no limit. A shard that is full drops the rows that have gone unseen the longest.
  std::uint64_t max_rows = 0;
  Shrink shrink{};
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

  /// Without it, steps only score their batches and are logged: a test mode, mostly for simulators.
  bool learn = true;

  Precision precision = Precision::float32;

  Optimizer optimizer = Adam{};
  std::vector<ParameterGroup> groups{};
  Clipping clip{};
  Schedule schedule{};
  Warmup warmup{};
  /// The host's own, which models read from `Pass` and which `Run::set` can change.
  Hyperparameters hyperparameters{};
  /// Values that are set, as by `Run::set`, after so many steps.
  std::map<std::uint64_t, Hyperparameters> changes{};

  /// For the model's tables, by name.
  std::map<std::string, TableOptions> tables{};

  Topology topology{};
  /// Beside the model's own.
  Metrics metrics{};
  /// `nan_stop()` comes before them, unless they have one.
  std::vector<std::shared_ptr<Listener>> listeners{};

  // Only the coordinator's count; it sends the state to the other nodes. One that takes over uses its own `model_file`.

  /// Where the run saves its model when it ends, as `save_weights` does, but with each server writing its own rows.
  std::filesystem::path model_file{};
  /// Weights to start from, matched by name.
  Weights init{};
  /// A checkpoint of this job to go on from. Limits and listeners may differ.
  std::optional<Checkpoint> resume{};

  /// For a node that has neither of those two, what `Runtime::starting_notes` says of the coordinator's.
  /// With them, it prepares its data as the saved model expects.
  std::optional<Notes> starting_notes{};
};

/// The settings that nodes and checkpoints are compared by. Throws InputError if the job is not valid.
TROUPE_API Settings describe(const Job& job);

/// A job that trains a population's model again under sync averaging, to the same bits, with the settings of its
/// lineage. It has none of the job's listeners, and skips bad steps. Throws InputError if the model did not come from
/// gradients alone.
TROUPE_API Job replay(Job population, const Result& result);

}  // namespace troupe
