#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

namespace troupe {

/// Rows of pixels, each with red, green, blue and a value that is not used.
struct Picture {
  static constexpr std::size_t pixel_values = 4;
  /// The word that stands for the byte 1.
  static constexpr std::uint32_t word_per_byte = 257;

  std::size_t height = 0;
  std::size_t width = 0;
  std::vector<std::uint8_t> bytes{};
  /// In place of `bytes`, where those would lose precision.
  std::vector<std::uint16_t> words{};
};

/// How files become pixels. A model keeps the number of the one that it learnt from.
enum class Decoding : std::uint8_t {
  /// Troupe 0.1's: PNGs are converted to 8 bits of sRGB, alpha and EXIF are dropped, and only a JPEG's first warning
  /// counts.
  converted = 1,
  /// The stored values, upright, and on white.
  stored = 2,
};

/// A JPEG or a PNG, whatever its name. Throws InputError with the file and the cause.
Picture decode_picture(const std::filesystem::path& file, Decoding decoding);
/// Whether a file that begins so claims to be one of the two.
bool is_jpeg_or_png(std::string_view beginning);

// For the decoders. All throw InputError with the cause.

Picture decode_png(std::string_view bytes, Decoding decoding);
Picture decode_jpeg(std::string_view bytes, Decoding decoding);
/// The count of values in a picture of that size, unless it is empty or too large.
std::size_t checked_value_count(std::size_t height, std::size_t width);
/// Turns and flips it as the EXIF data says. Data that makes no sense says nothing.
Picture upright(Picture picture, std::string_view exif);

}  // namespace troupe
