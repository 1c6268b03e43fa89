#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/range.hpp"
#include "core/state.hpp"
#include "troupe/model.hpp"
#include "troupe/result.hpp"

namespace troupe {

/// How far a run has got through its training data.
struct DataPosition {
  /// Epochs completed.
  std::uint64_t epoch = 0;
  /// Samples used in the current epoch. Replayable data has the key 0, and each node's local data its own.
  std::map<std::uint64_t, std::uint64_t> used{};
  /// Gaps below `used`, in rising order: asynchronous steps are committed in any order, and some are given up.
  std::map<std::uint64_t, std::vector<Range>> owed{};

  /// Marks samples as used. They must all be owed, or all lie beyond `used`.
  void use(std::uint64_t key, Range samples);
  /// The runs of `held` that have not been used, in rising order.
  [[nodiscard]] std::vector<Range> unused(std::uint64_t key, Range held) const;
  [[nodiscard]] std::uint64_t count_unused(std::uint64_t key, Range held) const;

  void serialize(auto& archive) { archive(epoch, used, owed); }
};

/// Of replicas that step alone.
struct LocalProgress {
  /// Rounds whose mean was applied, and the most updates of one replica in each, summed.
  std::uint64_t rounds = 0;
  std::uint64_t updates = 0;
  /// Under gossip, by replica. They total 1.
  std::vector<double> shares{};

  void serialize(auto& archive) { archive(rounds, updates, shares); }
};

using ListenerState = std::map<std::string, double>;

/// All of a run's state but its tensors. It is part of the checkpoint format: a change needs a new version.
struct Progress {
  /// Under the parameter server: what tells this run's shards from another's, and how many nodes hold them.
  std::uint64_t run = 0;
  std::uint32_t servers = 0;

  std::uint64_t step = 0;
  /// Applied steps, which drive the schedule and the optimizer.
  std::uint64_t updates = 0;
  std::uint64_t samples = 0;
  std::uint64_t skipped_steps = 0;
  std::uint64_t skipped_samples = 0;
  std::uint64_t skipped_in_a_row = 0;
  std::uint64_t lost_samples = 0;
  std::uint64_t lost_updates = 0;
  std::uint64_t repeated_steps = 0;
  std::uint64_t bytes_sent = 0;
  double train_seconds = 0;
  DataPosition data{};
  LocalProgress local{};

  /// An evaluation and an epoch event can still be owed when a run is cancelled.
  bool evaluation_due = false;
  std::uint64_t epochs_announced = 0;
  Tally epoch_loss{};
  Tally loss_since_evaluation{};
  /// In a population: whose that is.
  std::optional<std::uint32_t> leader{};
  /// The scores of a stream's current window.
  Tally window{};

  std::vector<Evaluation> evaluations{};
  std::optional<Evaluation> best{};
  std::string best_kept_by{};
  std::map<std::string, ListenerState> listeners{};
  /// Values set while the run went on.
  Hyperparameters changes{};

  void serialize(auto& archive) {
    archive(run, servers, step, updates, samples, skipped_steps, skipped_samples, skipped_in_a_row, lost_samples,
            lost_updates, repeated_steps, bytes_sent, train_seconds, data, local, evaluation_due, epochs_announced,
            epoch_loss, loss_since_evaluation, leader, window, evaluations, best, best_kept_by, listeners, changes);
  }
};

}  // namespace troupe
