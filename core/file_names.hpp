#pragma once

#include <filesystem>

namespace troupe {

/// Throws InputError if the name says that the file has another format, which other programs would go by.
void require_safetensors_name(const std::filesystem::path& file);

}  // namespace troupe
