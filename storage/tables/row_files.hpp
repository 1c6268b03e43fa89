#pragma once

#include <filesystem>
#include <set>

#include "core/descriptor.hpp"
#include "storage/tables/row_source.hpp"

namespace troupe {

/// A file of rows on this machine. While it is open, it can be read even if a later save removes it.
struct LocalRowFile {
  /// Opens it if it is there.
  static LocalRowFile opened(std::filesystem::path path);
  /// Whether it is open or on the disk, with that size.
  [[nodiscard]] bool has_size(std::uint64_t bytes) const;

  std::filesystem::path path{};
  /// Null unless it is open.
  std::shared_ptr<const Descriptor> descriptor{};
};

using RowFileFinder = std::function<LocalRowFile(const RowFile&)>;

/// "step-00000120-SAVE-SHARD.rows", where SAVE tells saves of one step apart.
std::string row_file_name(std::uint64_t step, std::uint64_t save, std::uint32_t shard);
/// Whether it is such a name, with no folder in it.
bool is_row_file_name(std::string_view name);

/// Makes the folder if need be. `whole` is only noted.
RowFile write_rows(const std::filesystem::path& file, const RowSource& source, std::vector<std::uint8_t> whole);
/// The source throws InputError, naming the file, if one is missing or damaged.
RowSource read_part(const SavedTables& saved, std::size_t part, const RowFileFinder& find);
/// Copies it into the folder, under its own name.
void copy_row_file(const LocalRowFile& file, const std::filesystem::path& folder);

std::set<std::string> file_names(const SavedTables& saved);
/// Removes the row files from steps before `step`, apart from those named, and the unfinished files of those named.
void remove_row_files(const std::filesystem::path& folder, const std::set<std::string>& kept, std::uint64_t step);

/// Throws InputError if its parts do not fit together, or a name is not that of a row file.
void check_manifest(const SavedTables& saved);
/// As JSON, for a file at `holder`. It names the folder relative to that, so that both can be moved together.
std::string manifest_text(const SavedTables& saved, const std::filesystem::path& holder);
/// Throws InputError.
SavedTables parse_manifest(const std::string& text, const std::filesystem::path& holder);

}  // namespace troupe
