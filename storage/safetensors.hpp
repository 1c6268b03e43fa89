#pragma once

#include <filesystem>

#include "core/saved_tables.hpp"
#include "troupe/result.hpp"

namespace troupe {

/// Where the rows go that belong to a file of weights.
std::filesystem::path tables_folder_for(const std::filesystem::path& file);
/// As `save_weights`, for rows that have been saved already.
void save_weights_with(const Weights& weights, const SavedTables& rows, const std::filesystem::path& file);

/// Writes a population's ensemble and kept members beside its model.
void save_members(const Result& result, const std::filesystem::path& model_file);

}  // namespace troupe
