#pragma once

#include <filesystem>
#include <set>

#include "storage/tables/row_source.hpp"

namespace troupe {

/// "step-00000120-SAVE-SHARD.rows", where SAVE tells saves of one step apart.
std::string row_file_name(std::uint64_t step, std::uint64_t save, std::uint32_t shard);
/// Makes the folder if need be. `whole` is only noted.
RowFile write_rows(const std::filesystem::path& file, const RowSource& source, std::vector<std::uint8_t> whole);
/// The source throws InputError, naming the file, if one is missing or damaged.
RowSource read_part(const SavedTables& saved, std::size_t part);
/// The first of the part's files that this machine lacks, or has in another size.
std::optional<std::filesystem::path> missing_file(const SavedTables& saved, std::size_t part);

std::set<std::string> file_names(const SavedTables& saved);
/// Removes the row files from steps before `step`, apart from those named.
void remove_row_files(const std::filesystem::path& folder, const std::set<std::string>& kept, std::uint64_t step);

/// As JSON, for a file at `holder`. It names the folder relative to that, so that both can be moved together.
std::string manifest_text(const SavedTables& saved, const std::filesystem::path& holder);
/// Throws InputError.
SavedTables parse_manifest(const std::string& text, const std::filesystem::path& holder);

}  // namespace troupe
