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

/// A run keeps its latest.
constexpr std::size_t most_evaluations = 10000;

using ListenerState = std::map<std::string, double>;

/// All of a run's state but its tensors. It is a section of a checkpoint: a change needs a new version of that.
struct Progress {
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

  /// An evaluation and an epoch event can still be owed when a run is cancelled.
  bool evaluation_due = false;
  std::uint64_t epochs_announced = 0;
  LossSums epoch_loss{};
  LossSums loss_since_evaluation{};
  /// The member of a population whose weights the evaluations are of.
  std::optional<std::uint32_t> member{};
  /// The scores of a stream's current window.
  LossSums window{};

  std::vector<Evaluation> evaluations{};
  std::optional<Evaluation> best{};
  std::string best_kept_by{};
  std::map<std::string, ListenerState> listeners{};
  /// Values set while the run went on.
  Hyperparameters changes{};

  void serialize(auto& archive) {
    archive(step, updates, samples, skipped_steps, skipped_samples, skipped_in_a_row, lost_samples, lost_updates,
            repeated_steps, bytes_sent, train_seconds, data, evaluation_due, epochs_announced, epoch_loss,
            loss_since_evaluation, member, window, evaluations, best, best_kept_by, listeners, changes);
  }
};

}  // namespace troupe
