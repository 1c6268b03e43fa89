#pragma once

// The files in a run's folder, and how they are told from a user's own files of the same names.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace troupe {

/// A file that a run would replace or remove, but that no run has written.
std::optional<std::filesystem::path> foreign_file_in(const std::filesystem::path& folder);

/// Anything that a run has left in the folder.
std::optional<std::filesystem::path> trace_of_a_run_in(const std::filesystem::path& folder);

/// Whether any name that a coordinator writes is taken. The rows of tables do not count, since servers write those too.
bool has_coordinators_outputs(const std::filesystem::path& folder);

/// Where the model and a population's other weights are, or would be.
std::vector<std::filesystem::path> weights_in(const std::filesystem::path& folder);
/// The same for the metrics log, the report and TensorBoard's events.
std::vector<std::filesystem::path> logs_in(const std::filesystem::path& folder);
/// The checkpoints that a killed run left half written.
std::vector<std::filesystem::path> partial_checkpoints_in(const std::filesystem::path& folder);

struct Ending {
  /// As in result.json.
  std::string reason;
  std::uint64_t steps = 0;
};

/// How the folder's run ended, by its result or else its log.
std::optional<Ending> ending_in(const std::filesystem::path& folder);

}  // namespace troupe
