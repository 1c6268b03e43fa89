#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "troupe/listener.hpp"

namespace troupe {

struct NanStopOptions {
  static constexpr std::uint64_t all = UINT64_MAX;

  /// How many bad steps in a row are skipped before the next one stops the run. With `all`, none does.
  std::uint64_t skip = 0;
};

/// Stops the run on a non-finite value; the bad step is never applied. A job that lists none has one with the defaults.
TROUPE_API std::shared_ptr<Listener> nan_stop(NanStopOptions options = {});

struct EarlyStoppingOptions {
  /// "train_loss", or any validation score.
  std::string metric = "loss";
  /// Stop after this many evaluations in a row that gain no more than `min_delta`.
  std::optional<std::uint64_t> patience{};
  double min_delta = 0;
  /// Stop once the metric is this good.
  std::optional<double> target{};
  std::optional<std::uint64_t> max_epochs{};
  /// Counted from the start or the resume.
  std::optional<double> max_seconds{};
  /// Stop when a step's loss is above this.
  std::optional<double> max_loss{};
};

/// Stops the run on any of the conditions that are set, and makes the best weights the run's model.
TROUPE_API std::shared_ptr<Listener> early_stopping(EarlyStoppingOptions options);

struct CheckpointOptions {
  std::filesystem::path folder{};
  /// 0 turns either period off.
  std::uint64_t every_steps = 0;
  double every_seconds = 600;
  /// How many step-N.ckpt files stay; 0 keeps all.
  std::uint64_t keep = 3;
  /// The metric that chooses best.ckpt. Unset, it is "loss" if that is reported, except in a population; empty, there
  /// is no such file.
  std::optional<std::string> best{};
  /// Every so many checkpoints have all rows of the tables, and those between only the rows that changed.
  std::uint64_t whole_every = 1;
};

/// Saves checkpoints periodically, at each best evaluation, and at the end.
TROUPE_API std::shared_ptr<Listener> checkpoints(CheckpointOptions options);

/// Shows rate and time left on standard error: a bar on a terminal, plain lines elsewhere.
TROUPE_API std::shared_ptr<Listener> progress_bar();

struct MetricsLogOptions {
  std::filesystem::path file{};
  bool gradient_norms = false;
  /// Where it keeps the page that `write_report` makes of the log, every few seconds and at the end.
  std::filesystem::path report{};
};

/// Writes each event as a line of JSON. A resumed run continues the file from its checkpoint's step.
TROUPE_API std::shared_ptr<Listener> metrics_log(MetricsLogOptions options);
/// Makes one self-contained HTML page of a metrics log, whose run may still be going.
TROUPE_API void write_report(const std::filesystem::path& log, const std::filesystem::path& page);

/// Writes an event file for TensorBoard into the folder.
TROUPE_API std::shared_ptr<Listener> tensorboard(std::filesystem::path folder);

}  // namespace troupe
