#pragma once

#include <filesystem>
#include <set>

#include "core/saved_tables.hpp"
#include "troupe/result.hpp"

namespace troupe {

/// Where the rows go that belong to a file of weights.
std::filesystem::path tables_folder_for(const std::filesystem::path& file);
/// The names of the row files that the models in a folder need, whatever those are called.
std::set<std::string> row_files_of_models_in(const std::filesystem::path& folder);
/// As `save_weights`, for rows that have been saved already.
void save_weights_with(const Weights& weights, const SavedTables& rows, const std::filesystem::path& file);

/// Writes a population's ensemble and kept members beside its model.
void save_members(const Result& result, const std::filesystem::path& model_file);

}  // namespace troupe
