#include <algorithm>

#include "storage/images/picture.hpp"

namespace troupe {
namespace {

/// EXIF is a TIFF header and its directories. Returns the first directory's orientation, or 0 if it has none.
std::size_t orientation_in(std::string_view exif) {
  constexpr std::size_t orientation_tag = 0x112;
  constexpr std::size_t long_type = 4;
  constexpr std::size_t entry_bytes = 12;
  if (constexpr std::string_view prefix("Exif\0\0", 6); exif.starts_with(prefix)) exif.remove_prefix(prefix.size());
  const bool is_big_endian = exif.starts_with("MM");
  if (!is_big_endian && !exif.starts_with("II")) return 0;
  const auto number = [&](std::size_t place, std::size_t bytes) {
    std::size_t value = 0;
    for (std::size_t i = 0; i < bytes && place + bytes <= exif.size(); ++i)
      value = (value << 8U) | static_cast<std::uint8_t>(exif[place + (is_big_endian ? i : bytes - 1 - i)]);
    return value;
  };
  const std::size_t directory = number(4, 4);
  for (std::size_t i = 0; i < number(directory, 2); ++i) {
    const std::size_t entry = directory + 2 + (i * entry_bytes);
    if (number(entry, 2) == orientation_tag) return number(entry + 8, number(entry + 2, 2) == long_type ? 4 : 2);
  }
  return 0;
}

}  // namespace

Picture upright(Picture picture, std::string_view exif) {
  const std::size_t orientation = orientation_in(exif);
  if (orientation < 2 || orientation > 8) return picture;
  // The flips are those of the stored picture, and come before its rows become columns.
  const bool flips_columns = orientation == 2 || orientation == 3 || orientation >= 7;
  const bool flips_rows = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
  const bool transposes = orientation >= 5;
  const std::size_t height = picture.height;
  const std::size_t width = picture.width;
  const auto turn = [&]<class Value>(std::vector<Value>& values) {
    std::vector<Value> turned(values.size());
    for (std::size_t y = 0; y < height; ++y) {
      const std::size_t row = flips_rows ? height - 1 - y : y;
      for (std::size_t x = 0; x < width; ++x) {
        const std::size_t column = flips_columns ? width - 1 - x : x;
        const std::size_t to = transposes ? (column * height) + row : (row * width) + column;
        std::copy_n(&values[((y * width) + x) * Picture::pixel_values], Picture::pixel_values,
                    &turned[to * Picture::pixel_values]);
      }
    }
    values = std::move(turned);
  };
  picture.words.empty() ? turn(picture.bytes) : turn(picture.words);
  if (transposes) std::swap(picture.height, picture.width);
  return picture;
}

}  // namespace troupe
