#include "storage/images/picture.hpp"

#include <png.h>
#include <turbojpeg.h>

#include <memory>

#include "core/check.hpp"
#include "storage/input_file.hpp"

namespace troupe {
namespace {

Picture blank(std::size_t height, std::size_t width) {
  constexpr std::size_t most_pixels = std::size_t{1} << 27U;
  require(height > 0 && width > 0, "it has no pixels");
  require(height * width <= most_pixels, "it is {} x {}, and an image can have at most 2^27 pixels", width, height);
  return {height, width, std::vector<std::uint8_t>(height * width * Picture::pixel_bytes)};
}

Picture decode_png(std::string_view bytes) {
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  const std::unique_ptr<png_image, decltype(&png_image_free)> owner(&image, png_image_free);
  const auto check = [&](int succeeded) {
    require(succeeded != 0, "the PNG is damaged: {}", std::data(image.message));
  };
  check(png_image_begin_read_from_memory(&image, bytes.data(), bytes.size()));
  image.format = PNG_FORMAT_RGBA;
  // Or else 16 bits would be taken for linear light, and brightened.
  image.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Picture picture = blank(image.height, image.width);
  check(png_image_finish_read(&image, nullptr, picture.bytes.data(), 0, nullptr));
  return picture;
}

Picture decode_jpeg(std::string_view bytes) {
  const std::unique_ptr<void, decltype(&tjDestroy)> decoder(tjInitDecompress(), tjDestroy);
  // Cameras write oddities that deserve no more than a warning, but missing data would be made up as grey.
  const auto check = [&](int status) {
    if (status == 0) return;
    const std::string_view message = tjGetErrorStr2(decoder.get());
    const bool is_harmless = tjGetErrorCode(decoder.get()) == TJERR_WARNING &&
                             message.find("remature end") == std::string_view::npos &&
                             message.find("bad ") == std::string_view::npos;
    require(is_harmless, "the JPEG is damaged: {}", message);
  };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int colours = 0;
  check(tjDecompressHeader3(decoder.get(), data, bytes.size(), &width, &height, &subsampling, &colours));
  const bool is_ink = colours == TJCS_CMYK || colours == TJCS_YCCK;
  Picture picture = blank(height, width);
  check(tjDecompress2(decoder.get(), data, bytes.size(), picture.bytes.data(), width, 0, height,
                      is_ink ? TJPF_CMYK : TJPF_RGBX, TJFLAG_LIMITSCANS));
  // Inks are stored inverted, so each is the light that it lets through.
  for (std::size_t i = 0; is_ink && i < picture.bytes.size(); ++i)
    picture.bytes[i] = static_cast<std::uint8_t>(((picture.bytes[i] * picture.bytes[i | 3U]) + 127) / 255);
  return picture;
}

}  // namespace

Picture decode_picture(const std::filesystem::path& file) {
  constexpr std::uintmax_t most_bytes = 1U << 30U;
  InputFile input(file);
  const std::uintmax_t size = std::filesystem::file_size(file);
  if (size > most_bytes) input.refuse("an image's file can have at most 1 GiB");
  const std::string bytes = input.read_at_most(size);
  try {
    require(bytes.starts_with("\x89PNG") || bytes.starts_with("\xFF\xD8"), "it is neither a JPEG nor a PNG");
    return bytes.starts_with("\x89PNG") ? decode_png(bytes) : decode_jpeg(bytes);
  } catch (const InputError& error) {
    input.refuse(error.what());
  }
}

}  // namespace troupe
