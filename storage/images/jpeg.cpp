// jpeglib.h needs this first.
#include <cstdio>

// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <array>
#include <span>

#include "core/check.hpp"
#include "storage/images/picture.hpp"

namespace troupe {
namespace {

/// Padding and texts are such. Compressed pixels are not, but by chance.
bool is_filler(std::span<const JOCTET> bytes) {
  return std::ranges::all_of(bytes, [](JOCTET byte) { return byte < 0x80 || byte == 0xFF; }) ||
         std::ranges::all_of(bytes, [&](JOCTET byte) { return byte == bytes.back(); });
}

/// libjpeg's callbacks must not return after an error, so they throw.
class JpegReader {
 public:
  JpegReader(std::string_view bytes, Decoding decoding)
      : bytes_(reinterpret_cast<const JOCTET*>(bytes.data()), bytes.size()), decoding_(decoding) {
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = on_error;
    errors_.emit_message = on_message;
    jpeg_.client_data = this;
    jpeg_create_decompress(&jpeg_);
    progress_.progress_monitor = on_progress;
    jpeg_.progress = &progress_;
  }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }

  Picture read() {
    jpeg_mem_src(&jpeg_, bytes_.data(), bytes_.size());
    jpeg_save_markers(&jpeg_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&jpeg_, TRUE);
    const std::string exif = decoding_ == Decoding::stored ? find_exif() : "";
    Picture picture{jpeg_.image_height, jpeg_.image_width};
    picture.bytes.resize(checked_value_count(picture.height, picture.width));
    const bool is_ink = jpeg_.jpeg_color_space == JCS_CMYK || jpeg_.jpeg_color_space == JCS_YCCK;
    jpeg_.out_color_space = is_ink ? JCS_CMYK : JCS_EXT_RGBX;
    jpeg_start_decompress(&jpeg_);
    require(decoding_ == Decoding::converted || has_all_scans(), "the JPEG is damaged: its last scans are missing");
    std::vector<JSAMPROW> rows(picture.height);
    for (std::size_t row = 0; row < rows.size(); ++row)
      rows[row] = &picture.bytes[row * picture.width * Picture::pixel_values];
    while (jpeg_.output_scanline < jpeg_.output_height)
      jpeg_read_scanlines(&jpeg_, &rows[jpeg_.output_scanline], jpeg_.output_height - jpeg_.output_scanline);
    jpeg_finish_decompress(&jpeg_);
    // Inks are stored inverted, so each is the light that it lets through.
    for (std::size_t i = 0; is_ink && i < picture.bytes.size(); ++i)
      picture.bytes[i] = static_cast<std::uint8_t>(((picture.bytes[i] * picture.bytes[i | 3U]) + 127) / 255);
    return upright(std::move(picture), exif);
  }

 private:
  static JpegReader& of(j_common_ptr jpeg) { return *static_cast<JpegReader*>(jpeg->client_data); }

  [[noreturn]] static void on_error(j_common_ptr jpeg) {
    std::array<char, JMSG_LENGTH_MAX> message{};
    jpeg->err->format_message(jpeg, message.data());
    reject("the JPEG is damaged: {}", message.data());
  }

  /// After a warning, libjpeg makes up what is missing. Levels from 0 on are only traces.
  static void on_message(j_common_ptr jpeg, int level) {
    if (level >= 0) return;
    if (!of(jpeg).is_warning_harmless()) on_error(jpeg);
    ++jpeg->err->num_warnings;
  }

  /// A small file of many scans could take minutes.
  static void on_progress(j_common_ptr jpeg) {
    constexpr int most_scans = 500;
    require(of(jpeg).jpeg_.input_scan_number <= most_scans, "the JPEG has more than {} scans", most_scans);
  }

  [[nodiscard]] bool is_warning_harmless() const {
    const int code = errors_.msg_code;
    if (decoding_ == Decoding::converted) {
      return errors_.num_warnings > 0 || (code != JWRN_JPEG_EOF && code != JWRN_HIT_MARKER &&
                                          code != JWRN_HUFF_BAD_CODE && code != JWRN_ARITH_BAD_CODE);
    }
    if (code != JWRN_EXTRANEOUS_DATA)
      return code == JWRN_ADOBE_XFORM || code == JWRN_JFIF_MAJOR || code == JWRN_NOT_SEQUENTIAL;
    // Cameras pad their files. But compressed pixels that are left over show that the scan was misread.
    constexpr std::size_t most_before_a_restart = 8;
    const auto count = static_cast<std::size_t>(errors_.msg_parm.i[0]);
    const std::span<const JOCTET> passed = bytes_.first(bytes_.size() - jpeg_.src->bytes_in_buffer);
    return jpeg_.input_scan_number == 0 || is_filler(passed.last(std::min(count, passed.size()))) ||
           (jpeg_.restart_interval > 0 && count <= most_before_a_restart);
  }

  /// A file that was cut between two scans, and then closed, brings no warning.
  [[nodiscard]] bool has_all_scans() const {
    for (int i = 0; i < jpeg_.num_components; ++i) {
      if (jpeg_.comp_info[i].quant_table == nullptr) return false;
      if (jpeg_.coef_bits != nullptr && std::ranges::count(jpeg_.coef_bits[i], 0) != DCTSIZE2) return false;
    }
    return true;
  }

  [[nodiscard]] std::string find_exif() const {
    for (const jpeg_marker_struct* marker = jpeg_.marker_list; marker != nullptr; marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with("Exif")) return std::string(data);
    }
    return "";
  }

  std::span<const JOCTET> bytes_;
  Decoding decoding_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  jpeg_decompress_struct jpeg_{};
};

}  // namespace

Picture decode_jpeg(std::string_view bytes, Decoding decoding) { return JpegReader(bytes, decoding).read(); }

}  // namespace troupe
