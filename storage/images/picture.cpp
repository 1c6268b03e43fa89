#include "storage/images/picture.hpp"

#include "core/check.hpp"
#include "storage/input_file.hpp"

namespace troupe {

std::size_t checked_value_count(std::size_t height, std::size_t width) {
  constexpr std::size_t most_pixels = std::size_t{1} << 27U;
  require(height > 0 && width > 0, "it has no pixels");
  require(height * width <= most_pixels, "it is {} x {}, and an image can have at most 2^27 pixels", width, height);
  return height * width * Picture::pixel_values;
}

bool is_jpeg_or_png(std::string_view beginning) {
  return beginning.starts_with("\x89PNG") || beginning.starts_with("\xFF\xD8");
}

Picture decode_picture(const std::filesystem::path& file, Decoding decoding) {
  constexpr std::uintmax_t most_bytes = 1U << 30U;
  InputFile input(file);
  const std::uintmax_t size = std::filesystem::file_size(file);
  if (size > most_bytes) input.refuse(fmt::format("it has {} bytes, and an image's file can have at most 1 GiB", size));
  const std::string bytes = input.read_at_most(size);
  try {
    require(is_jpeg_or_png(bytes), "it is neither a JPEG nor a PNG");
    return bytes.starts_with("\x89PNG") ? decode_png(bytes, decoding) : decode_jpeg(bytes, decoding);
  } catch (const InputError& error) {
    input.refuse(error.what());
  }
}

}  // namespace troupe
