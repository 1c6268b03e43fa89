#pragma once

#include <algorithm>
#include <cstdint>

#include "core/range.hpp"
#include "troupe/tensor.hpp"

namespace troupe::graph {

/// How windows cover the cells along one side of an image. It is constexpr, so that a GPU's kernels can use it too.
struct Axis {
  enum class Kind : std::uint8_t {
    sliding,
    /// They divide the side as evenly as they can, and may overlap.
    adaptive,
    /// One has the first cell, and a second has all others.
    first_and_rest,
  };

  Kind kind = Kind::sliding;
  std::size_t cells = 1;
  std::size_t windows = 1;
  std::size_t kernel = 1;
  std::size_t stride = 1;
  std::size_t padding = 0;

  /// Without the padding.
  [[nodiscard]] constexpr Range cells_in(std::size_t window) const {
    if (kind == Kind::adaptive) return overlapping(window, windows, cells);
    if (kind == Kind::first_and_rest) return {window, window == 0 ? 1 : cells};
    const std::size_t begin = window * stride;
    return {std::min(minus(begin, padding), cells), std::min(minus(begin + kernel, padding), cells)};
  }

  [[nodiscard]] constexpr Range windows_over(std::size_t cell) const {
    if (kind == Kind::adaptive) return overlapping(cell, cells, windows);
    if (kind == Kind::first_and_rest) return cell == 0 ? Range{0, 1} : Range{1, 2};
    const std::size_t end = std::min(((cell + padding) / stride) + 1, windows);
    return {std::min(minus(cell + padding + stride, kernel) / stride, end), end};
  }

  /// Which of a sliding window's positions lies on the cell.
  [[nodiscard]] constexpr std::size_t tap(std::size_t window, std::size_t cell) const {
    return cell + padding - (window * stride);
  }

  /// What a cell counts for in the window's mean. Padding counts as zeros, as it does by default in PyTorch.
  [[nodiscard]] constexpr float share(std::size_t window) const {
    const Range own = cells_in(window);
    return 1 / static_cast<float>(kind == Kind::sliding ? kernel : own.end - own.begin);
  }

 private:
  static constexpr std::size_t minus(std::size_t left, std::size_t right) { return left - std::min(left, right); }

  /// Of a side cut into `others` parts, those that touch part `index` of the same side cut into `parts`.
  static constexpr Range overlapping(std::size_t index, std::size_t parts, std::size_t others) {
    return {index * others / parts, (((index + 1) * others) + parts - 1) / parts};
  }
};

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

  [[nodiscard]] Axis down() const { return along(height); }
  [[nodiscard]] Axis across() const { return along(width); }
  [[nodiscard]] std::size_t out_height() const { return down().windows; }
  [[nodiscard]] std::size_t out_width() const { return across().windows; }
  [[nodiscard]] std::size_t taps() const { return kernel * kernel; }
  [[nodiscard]] Shape input() const { return {channels, height, width}; }
  [[nodiscard]] Shape output(std::size_t out) const { return {out, out_height(), out_width()}; }

 private:
  [[nodiscard]] Axis along(std::size_t length) const {
    const std::size_t room = length + (2 * padding) - kernel;
    const std::size_t whole = (room / stride) + 1;
    const bool hangs_over = ceil_mode && room % stride != 0 && whole * stride < length + padding;
    return {Axis::Kind::sliding, length, whole + (hangs_over ? 1 : 0), kernel, stride, padding};
  }
};

}  // namespace troupe::graph
