#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

namespace troupe {

/// Rows of pixels, each with red, green, blue and a byte that is not used.
struct Picture {
  static constexpr std::size_t pixel_bytes = 4;

  std::size_t height = 0;
  std::size_t width = 0;
  std::vector<std::uint8_t> bytes{};
};

/// A JPEG or a PNG, whatever its name. Throws InputError with the file and the cause.
Picture decode_picture(const std::filesystem::path& file);

}  // namespace troupe
