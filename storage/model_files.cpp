// The files that lie beside a saved model: its tables' rows, and a population's members.

#include <fmt/format.h>

#include <random>

#include "core/file_names.hpp"
#include "storage/safetensors.hpp"
#include "storage/tables/row_files.hpp"
#include "storage/tables/stored_tables.hpp"
#include "troupe/error.hpp"

namespace troupe {
namespace {

std::filesystem::path beside(const std::filesystem::path& file, const char* suffix) {
  const std::filesystem::path whole = std::filesystem::absolute(file);
  return (file.extension() == ".safetensors" ? whole.parent_path() / file.stem() : whole).string() + suffix;
}

}  // namespace

std::filesystem::path tables_folder_for(const std::filesystem::path& file) { return beside(file, ".tables"); }

void save_members(const Result& result, const std::filesystem::path& model_file) {
  if (result.leaderboard.empty()) return;
  const std::filesystem::path ensemble = beside(model_file, ".ensemble.safetensors");
  result.ensemble.empty() ? void(std::filesystem::remove(ensemble)) : save_weights(result.ensemble, ensemble);
  const std::filesystem::path folder = beside(model_file, ".members");
  for (const Standing& standing : result.leaderboard) {
    const std::filesystem::path file = folder / fmt::format("{}.safetensors", standing.member);
    if (standing.weights.empty()) {
      // It may have been among the best when the run ended before.
      std::filesystem::remove(file);
    } else {
      std::filesystem::create_directories(folder);
      save_weights(standing.weights, file);
    }
  }
}

void save_weights(const Weights& weights, const std::filesystem::path& file) {
  require_safetensors_name(file);
  if (weights.empty()) throw InputError("save_weights: there are no tensors");
  if (!weights.tables()) return save_weights_with(weights, {}, file);
  const std::shared_ptr<const StoredTables> tables = as_stored(weights.tables());
  const std::filesystem::path folder = tables_folder_for(file);
  std::error_code absent;
  if (equivalent(folder, tables->saved().folder, absent))
    return save_weights_with(weights, tables->copy_files_to(folder), file);
  std::random_device device;
  const std::string name = row_file_name(weights.step(), std::uniform_int_distribution<std::uint64_t>()(device), 0);
  SavedPart part{.files = {write_rows(folder / name, tables->rows(),
                                      std::vector<std::uint8_t>(tables->list().size() * maps_in_a_table, 1))}};
  for (const Table& table : tables->list()) part.sizes.push_back(tables->size(table.name));
  save_weights_with(weights, {folder, tables->saved().seed, tables->list(), {part}}, file);
  std::set<std::string> needed = row_files_of_models_in(folder.parent_path());
  needed.insert(name);
  remove_row_files(folder, needed, std::numeric_limits<std::uint64_t>::max());
}

}  // namespace troupe
