#pragma once

#include <filesystem>

#include "storage/numbers.hpp"
#include "troupe/data.hpp"

namespace troupe {

using ArrayReader = Array (*)(const std::filesystem::path&, ArrayRole);

/// The data in a file for each input and, unless its path is empty, a file of as many labels. All numbers must be
/// finite.
Data read_array_files(std::string_view format, ArrayReader read,
                      const std::map<std::string, std::filesystem::path>& inputs, const std::filesystem::path& labels);

}  // namespace troupe
