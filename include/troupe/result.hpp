#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "troupe/model.hpp"

namespace troupe {

enum class StopReason : std::uint8_t { finished, early_stopping, non_finite, cancelled, failed };

TROUPE_API std::string_view to_string(StopReason reason);

/// Why a run ended.
struct Stop {
  StopReason reason = StopReason::finished;
  /// A sentence for people. After a failure it has the actor, the step and the exception's message.
  std::string detail{};
  /// Who failed or gave the non-finite value, such as "trainer 2", and in which step.
  std::string actor{};
  std::uint64_t step = 0;
  /// The failure was an InputError.
  bool bad_input = false;
};

/// The mean loss and the metrics over some samples.
struct TROUPE_API Scores {
  std::uint64_t samples = 0;
  std::map<std::string, double> values{};

  /// Throws InputError if there is no such score.
  [[nodiscard]] double operator[](std::string_view name) const;
};

struct TROUPE_API Evaluation {
  std::uint64_t step = 0;
  /// Epochs completed.
  std::uint64_t epoch = 0;
  /// The mean over the steps since the evaluation before.
  double train_loss = 0;
  /// Empty if the job has no validation data.
  Scores validation{};
  /// Of the steps since the evaluation before.
  Records records{};
  /// In a population: whose these are.
  std::optional<std::uint32_t> member{};

  /// "train_loss", "train_" and a record's name for its mean, or one of the validation scores.
  [[nodiscard]] double operator[](std::string_view name) const;
};

/// A part of the way that some weights have come in a population. It lasts until the next one begins.
struct Stretch {
  std::uint32_t member = 0;
  /// The steps before it.
  std::uint64_t step = 0;
  /// A copy keeps its donor's.
  std::uint64_t seed = 0;
  Hyperparameters settings{};
  /// The deviation of the noise that was added to the weights as it began.
  double noise = 0;
};

/// A member of a population, after a round.
struct Standing {
  std::uint32_t member = 0;
  Hyperparameters settings{};
  /// Of the population's metric.
  double score = 0;
  Evaluation evaluation{};
  /// Why it has stopped, if it has.
  std::optional<Stop> stopped{};
  /// Only in a result: its last 1,000 stretches and, on the coordinator, its weights if the population keeps them.
  std::vector<Stretch> lineage{};
  Weights weights{};
  /// For each setting that is a place in a list of choices, what stands there.
  Settings choices{};
};

/// Its number and its settings: "3 optimizer.lr=0.01".
TROUPE_API std::string name_of(const Standing& standing);

/// One stay of a node in a run, since that started or resumed.
struct NodeReport {
  std::uint32_t rank = 0;
  std::string address{};
  std::uint64_t joined_after_step = 0;
  std::optional<std::uint64_t> gone_after_step{};
  /// Empty unless it was lost or dropped.
  std::string cause_of_loss{};
  /// Its time in the run, and the parts of that spent on training's arithmetic and in exchanges.
  double seconds = 0;
  double compute_seconds = 0;
  double exchange_seconds = 0;
};

/// Every node that stays to the end gets the same result. One that does not gets only `stop`, `steps` and `model`.
struct Result {
  Stop stop{};
  /// With the skipped ones.
  std::uint64_t steps = 0;
  /// Epochs completed.
  std::uint64_t epochs = 0;
  /// Samples in applied updates.
  std::uint64_t samples = 0;
  /// Steps that met a non-finite value and were not applied, and their samples.
  std::uint64_t skipped_steps = 0;
  std::uint64_t skipped_samples = 0;
  /// Those that the coordinator's data left out, over all splits.
  std::uint64_t unreadable_samples = 0;
  /// Samples of local data that were not trained on because their node was lost.
  std::uint64_t lost_samples = 0;
  /// Always 0, unless the run resumes a checkpoint of Troupe 0.1 whose shards had forgotten updates.
  std::uint64_t lost_updates = 0;
  /// Steps that were begun or taken again because a node or a link was lost.
  std::uint64_t repeated_steps = 0;
  /// Events that watching listeners were too slow for.
  std::uint64_t dropped_events = 0;
  /// The sum of the steps' `bytes_sent`.
  std::uint64_t bytes_sent = 0;
  /// Without start-up, validation and pauses.
  double train_seconds = 0;
  /// Those that stayed to the end, and the latest 1,000 that did not.
  std::vector<NodeReport> nodes{};

  /// The weights that a listener kept as the best, or else the last. Always finite.
  Weights model{};
  /// The scores of `model`, if it was scored: a cancelled or failed run ends without waiting for that.
  /// For a stream without validation data, these are the scores of the window that ended at `model`.
  std::optional<Scores> validation{};
  std::optional<Scores> test{};
  /// The evaluation that a listener kept as the best.
  std::optional<Evaluation> best{};
  /// The latest 10,000.
  std::vector<Evaluation> evaluations{};

  /// A population's members after its last round, the best first. `model` was the first of its round.
  std::vector<Standing> leaderboard{};
  /// All of `model`'s.
  std::vector<Stretch> lineage{};
  /// On the coordinator, if the population makes one. A `Predictor` takes it, and so does a job with no steps as
  /// `init`.
  Weights ensemble{};

  /// Whether the run finished or stopped early.
  [[nodiscard]] bool ok() const {
    return stop.reason == StopReason::finished || stop.reason == StopReason::early_stopping;
  }
};

/// A row for each member of its leaderboard, as the command writes it to trials.csv.
TROUPE_API std::string to_csv(const Result& result);
TROUPE_API std::string to_json(const Scores& scores);
/// All but the weights, as the command writes it to result.json.
TROUPE_API std::string to_json(const Result& result);

}  // namespace troupe
