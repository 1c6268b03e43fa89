#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "troupe/result.hpp"

namespace troupe {

struct Job;

/// The values that one setting may take: those from `min` to `max`, or those listed if there are any.
struct TROUPE_API Dimension {
  double min = 0;
  double max = 0;
  bool log = false;
  bool integer = false;
  std::vector<double> values{};
  /// In place of those, for a setting that is no number. Its value is then a place in this list. From a job file, each
  /// is TOML.
  std::vector<std::string> choices{};

  [[nodiscard]] double draw(Random& random) const;
  /// Times 0.8 or 1.2, or a neighbour in the list. It stays within the bounds, and can leave them. A choice stays.
  [[nodiscard]] double perturb(double value, Random& random) const;
};

/// By the names that `Run::set` takes, "batch", "seed", and any that `Population::vary` knows.
using SearchSpace = std::map<std::string, Dimension>;

/// The worst members copy a random one of the best, with its optimizer's state, and change its settings.
/// With no search, that is the learning rate, from a tenth of the job's to ten times it.
struct Pbt {
  /// Of the members, at each end.
  double share = 0.25;
  /// The chance that a setting is drawn anew, and not perturbed.
  double redraw = 0.25;
};

/// No gradients: the ith worst member takes the ith best's weights, plus noise.
struct Truncation {
  /// At most half of the members are.
  std::uint32_t replaced = 4;
  double deviation = 0.01;
  bool start_apart = true;
};

/// Evolution strategies. No gradients: in each step, the members are mirrored perturbations of one model, and the
/// job's optimizer follows their centred ranks. Listeners and the result see only that model.
struct Evolution {
  double deviation = 0.02;
};

/// Members differ by their seeds, and by any settings that are searched.
struct Restarts {
  /// So many of the best become `Result::ensemble`.
  std::uint32_t ensemble = 0;
};

/// A member for every combination of the listed values, all with the job's seed.
struct Grid {};

/// Successive halving. At each rung, only the best 1 / `reduction` of the members go on. The first rung comes after
/// the population's `interval`, and each later one is `reduction` times as far.
struct Halving {
  std::uint32_t reduction = 3;
};

/// Several halvings side by side, called brackets. Each has fewer members than the one before, and skips one more rung,
/// so that members which start slowly have a chance too.
struct Hyperband {
  std::uint32_t reduction = 3;
};

/// A strategy of the host's own. For results to repeat, it keeps nothing between calls and draws only from `random`.
class TROUPE_API SelectionRule {
 public:
  struct Start {
    Hyperparameters settings{};
    /// Without it, the member has the job's first weights and order of samples.
    bool has_own_seed = true;
  };

  struct Replacement {
    std::uint32_t member = 0;
    /// Whose weights, optimizer state, seed and settings it takes, as they were scored. It may be the member itself,
    /// but not one that has stopped.
    std::uint32_t donor = 0;
    /// Those that differ from the donor's.
    Hyperparameters settings{};
    /// The deviation of noise to add to the weights.
    double noise = 0;
  };

  virtual ~SelectionRule() = default;

  /// After each interval. Members without a finite score come last in `ranked`, and those that have stopped last of
  /// all.
  [[nodiscard]] virtual std::vector<Replacement> select(std::span<const Standing> ranked, const SearchSpace& space,
                                                        Random& random) const = 0;
  /// By default, it draws each setting.
  [[nodiscard]] virtual Start start(std::uint32_t member, const SearchSpace& space, Random& random) const;
  /// Without them, a member's step only scores its batch.
  [[nodiscard]] virtual bool uses_gradients() const { return true; }
  /// Without that, a member can be only its own donor, and members may differ in their shapes.
  [[nodiscard]] virtual bool copies_weights() const { return true; }
  /// The rule and its settings, for comparing jobs.
  [[nodiscard]] virtual std::string description() const { return "custom"; }
};

using Strategy =
    std::variant<Pbt, Truncation, Evolution, Restarts, Grid, std::shared_ptr<const SelectionRule>, Halving, Hyperband>;

/// Members each train a model of their own, on whichever trainer is free. The job's limits are each member's.
struct Population {
  Strategy strategy = Pbt{};
  /// 0 means 8, or as many as the grid has, or as halving needs to be left with one at its last rung.
  std::uint32_t members = 0;
  /// The steps between two rankings. 0 means those between validations, or 1 without gradients or without data.
  /// Under halving and Hyperband it is the first rung, and 0 gives three rungs.
  std::uint64_t interval = 0;
  /// What ranks them. Empty means "loss" or, without validation data or without gradients, "train_loss".
  std::string metric{};
  SearchSpace search{};
  /// So many of the best have their weights in the leaderboard. Unset: all of a grid, and otherwise none.
  std::optional<std::uint32_t> keep{};
  /// The parts that a member's batch is computed in, one after another.
  std::uint32_t portions = 1;
  /// Makes a member's own job, such as one with a model of another width. It gets a copy of the job, and the member's
  /// settings that Troupe itself does not know. Several threads call it at once.
  std::function<void(Job& job, const Hyperparameters& settings)> vary{};
};

}  // namespace troupe
