#pragma once

#include <cstddef>

namespace troupe {

/// A square window that slides over images.
struct Window {
  std::size_t channels = 0;
  std::size_t height = 0;
  std::size_t width = 0;
  std::size_t kernel = 0;
  std::size_t stride = 1;
  std::size_t padding = 0;
  /// A last window may hang over the edge, if it begins in the image.
  bool ceil_mode = false;

  [[nodiscard]] std::size_t out_height() const { return positions(height); }
  [[nodiscard]] std::size_t out_width() const { return positions(width); }

  [[nodiscard]] std::size_t positions(std::size_t length) const {
    const std::size_t room = length + (2 * padding) - kernel;
    const std::size_t whole = (room / stride) + 1;
    return whole + (ceil_mode && room % stride != 0 && whole * stride < length + padding ? 1 : 0);
  }

  /// Calls `visit(tap, pixel)` for each tap of the window at an output pixel that is not in the padding.
  template <class Visit>
  void for_each_tap(std::size_t out_y, std::size_t out_x, Visit visit) const {
    for (std::size_t dy = 0; dy < kernel; ++dy) {
      // Left of the image, the subtraction wraps round to a value that is out of range too.
      const std::size_t y = (out_y * stride) + dy - padding;
      for (std::size_t dx = 0; dx < kernel; ++dx) {
        const std::size_t x = (out_x * stride) + dx - padding;
        if (y < height && x < width) visit((dy * kernel) + dx, (y * width) + x);
      }
    }
  }

  /// Calls `visit(out, in, tap)` with the offsets of an output pixel and of each input pixel under it, in one image.
  template <class Visit>
  [[gnu::always_inline]] void for_each_pair(Visit visit) const {
    const std::size_t rows = out_height();
    const std::size_t columns = out_width();
    for (std::size_t y = 0, out = 0; y < rows; ++y) {
      for (std::size_t x = 0; x < columns; ++x, out += channels) {
        for_each_tap(y, x, [&](std::size_t tap, std::size_t pixel) __attribute__((always_inline)) {
          visit(out, pixel * channels, tap);
        });
      }
    }
  }
};

}  // namespace troupe
