#pragma once

#include <filesystem>
#include <map>

#include "core/json.hpp"
#include "listeners/report/curve.hpp"

namespace troupe::report {

/// Curves by member of a population, or else one under 0.
using Curves = std::map<std::uint32_t, Curve>;

struct Leader {
  std::uint32_t member = 0;
  double score = 0;
  Hyperparameters settings{};
  std::string stopped{};
  std::vector<Stretch> lineage{};
  Settings choices{};
};

/// What a report shows of a metrics log. It stays small however long the run is.
struct Digest {
  /// The members and the leaders that are shown.
  static constexpr std::uint32_t most_members = 32;

  /// Passes over a last line that is still being written. Throws InputError for any other that is no event.
  static Digest of_file(const std::filesystem::path& log);
  void add(const Json& line);

  std::uint64_t step = 0;
  std::uint64_t total_steps = 0;
  std::uint64_t samples = 0;
  std::uint64_t skipped_steps = 0;
  double compute_seconds = 0;
  double exchange_seconds = 0;
  double wait_seconds = 0;
  /// Both are empty while the run goes on.
  std::string reason{};
  std::string detail{};

  /// By title. Those of validation come with their latest values.
  std::map<std::string, Curves> training{};
  std::map<std::string, Curves> validation{};
  std::map<std::string, double> latest{};
  /// The steps with each staleness, which is capped at 100.
  std::map<std::uint64_t, std::uint64_t> staleness{};

  std::vector<std::uint64_t> resumed_at{};
  /// Of the starts before the latest, and then of that.
  std::vector<NodeReport> nodes{};
  std::size_t earlier_nodes = 0;

  std::vector<Leader> leaderboard{};
  std::vector<Stretch> lineage{};
};

}  // namespace troupe::report
