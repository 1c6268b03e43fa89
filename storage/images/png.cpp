#include <png.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <memory>
#include <span>
#include <utility>

#include "core/check.hpp"
#include "storage/images/picture.hpp"

namespace troupe {
namespace {

constexpr std::size_t alpha = 3;

/// libpng's callbacks must not return after an error, so they throw.
class PngReader {
 public:
  explicit PngReader(std::string_view bytes)
      : rest_(bytes),
        png_(png_create_read_struct(PNG_LIBPNG_VER_STRING, nullptr, on_error, on_warning)),
        info_(png_create_info_struct(png_)) {}
  PngReader(const PngReader&) = delete;
  PngReader& operator=(const PngReader&) = delete;
  ~PngReader() { png_destroy_read_struct(&png_, &info_, nullptr); }

  /// Its fourth values are alpha.
  Picture read() {
    const std::size_t file_bytes = rest_.size();
    read_header();
    Picture picture{png_get_image_height(png_, info_), png_get_image_width(png_, info_)};
    const std::size_t count = checked_value_count(picture.height, picture.width);
    constexpr std::size_t best_deflate_ratio = 1032;
    require(png_get_rowbytes(png_, info_) * picture.height / best_deflate_ratio <= file_bytes,
            "the PNG is damaged: it is too short for {} x {} pixels", picture.width, picture.height);
    const int colour_type = png_get_color_type(png_, info_);
    has_alpha_ = (colour_type & PNG_COLOR_MASK_ALPHA) != 0 || png_get_valid(png_, info_, PNG_INFO_tRNS) != 0;
    if (colour_type == PNG_COLOR_TYPE_PALETTE) {
      png_set_packing(png_);
      picture.bytes = colours_of(read_rows<std::uint8_t>(count / Picture::pixel_values));
      return picture;
    }
    png_set_expand(png_);
    png_set_gray_to_rgb(png_);
    png_set_filler(png_, 0xFFFF, PNG_FILLER_AFTER);
    if (png_get_bit_depth(png_, info_) == 16) {
      png_set_swap(png_);
      picture.words = read_rows<std::uint16_t>(count);
    } else {
      picture.bytes = read_rows<std::uint8_t>(count);
    }
    return picture;
  }

  [[nodiscard]] bool has_alpha() const { return has_alpha_; }
  [[nodiscard]] std::string_view exif() const {
    png_unknown_chunkp chunks = nullptr;
    if (png_get_unknown_chunks(png_, info_, &chunks) == 0) return {};
    return {reinterpret_cast<const char*>(chunks->data), chunks->size};
  }

 private:
  [[noreturn]] static void on_error(png_structp /*png*/, const char* message) {
    reject("the PNG is damaged: {}", message);
  }

  /// A wrong checksum at the end of the pixels is only a warning to libpng. Bytes after them do no harm.
  static void on_warning(png_structp png, const char* message) {
    const std::string_view text = message;
    if (text.starts_with("IDAT") && text.find("Too m") == std::string_view::npos &&
        text.find("Extra compressed") == std::string_view::npos)
      on_error(png, message);
  }

  static void on_read(png_structp png, png_bytep data, std::size_t size) {
    std::string_view& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
    if (size > rest.size()) on_error(png, "it ends early");
    std::memcpy(data, rest.data(), size);
    rest.remove_prefix(size);
  }

  void read_header() {
    if (info_ == nullptr) throw std::bad_alloc();
    png_set_read_fn(png_, &rest_, on_read);
    png_set_crc_action(png_, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Gamma, profiles and texts are passed over.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_ALWAYS, reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);
  }

  template <class Value>
  std::vector<Value> read_rows(std::size_t count) {
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    const std::size_t height = png_get_image_height(png_, info_);
    require(png_get_rowbytes(png_, info_) * height == count * sizeof(Value), "the PNG has an unknown kind of pixels");
    std::vector<Value> values(count);
    for (int pass = 0; pass < passes; ++pass) {
      for (std::size_t first = 0; first < count; first += count / height)
        png_read_row(png_, reinterpret_cast<png_bytep>(&values[first]), nullptr);
    }
    png_read_end(png_, info_);
    return values;
  }

  /// libpng would make a colour that the palette lacks black.
  [[nodiscard]] std::vector<std::uint8_t> colours_of(const std::vector<std::uint8_t>& indices) const {
    png_colorp colours = nullptr;
    png_bytep alphas = nullptr;
    int colour_count = 0;
    int alpha_count = 0;
    png_get_PLTE(png_, info_, &colours, &colour_count);
    png_get_tRNS(png_, info_, &alphas, &alpha_count, nullptr);
    require(std::cmp_less(std::ranges::max(indices), colour_count),
            "the PNG is damaged: a pixel's colour is not in its palette");
    std::vector<std::array<std::uint8_t, Picture::pixel_values>> palette;
    palette.reserve(colour_count);
    for (int i = 0; i < colour_count; ++i)
      palette.push_back(
          {colours[i].red, colours[i].green, colours[i].blue, i < alpha_count ? alphas[i] : png_byte{255}});
    std::vector<std::uint8_t> bytes(indices.size() * Picture::pixel_values);
    std::uint8_t* place = bytes.data();
    for (const std::uint8_t index : indices) {
      std::memcpy(place, palette[index].data(), Picture::pixel_values);
      place += Picture::pixel_values;
    }
    return bytes;
  }

  std::string_view rest_;
  png_structp png_;
  png_infop info_;
  bool has_alpha_ = false;
};

/// `words` may be `values` itself.
template <class Value>
void blend_with_white(const std::vector<Value>& values, std::span<std::uint16_t> words) {
  constexpr std::uint32_t full = std::numeric_limits<Value>::max();
  constexpr std::uint32_t white = 0xFFFF;
  for (std::size_t pixel = 0; pixel < values.size(); pixel += Picture::pixel_values) {
    const std::uint32_t cover = values[pixel + alpha] * (white / full);
    for (std::size_t i = pixel; i < pixel + alpha; ++i)
      words[i] = static_cast<std::uint16_t>(white - ((((full - values[i]) * cover) + (full / 2)) / full));
  }
}

void lay_on_white(Picture& picture) {
  if (!picture.words.empty()) return blend_with_white(picture.words, picture.words);
  std::uint8_t least_cover = 255;
  for (std::size_t i = alpha; i < picture.bytes.size(); i += Picture::pixel_values)
    least_cover = std::min(least_cover, picture.bytes[i]);
  if (least_cover == 255) return;
  picture.words.resize(picture.bytes.size());
  blend_with_white(std::exchange(picture.bytes, {}), picture.words);
}

Picture convert_to_srgb(std::string_view bytes) {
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
  Picture picture{image.height, image.width, std::vector<std::uint8_t>(checked_value_count(image.height, image.width))};
  check(png_image_finish_read(&image, nullptr, picture.bytes.data(), 0, nullptr));
  return picture;
}

}  // namespace

Picture decode_png(std::string_view bytes, Decoding decoding) {
  if (decoding == Decoding::converted) return convert_to_srgb(bytes);
  PngReader reader(bytes);
  Picture picture = reader.read();
  if (reader.has_alpha()) lay_on_white(picture);
  return upright(std::move(picture), reader.exif());
}

}  // namespace troupe
