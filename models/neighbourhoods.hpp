#pragma once

// Layers in which each number depends on a few around it. Each output, and each input's gradient, is gathered by
// itself, so that no two of a GPU's threads add to one number. Images are channels-last.

#include "models/formulas.hpp"

namespace troupe::formula {

/// What a backward pass reads.
template <class Number>
struct Recorded {
  const Number* input;
  const Number* output;
  const Number* by_output;
};

/// y = x / d^beta, where d = k + share * the sum of x * x over `size` neighbouring channels.
struct LocalResponse {
  std::size_t channels = 0;
  std::size_t size = 0;
  float share = 0;
  float beta = 0;
  float k = 0;

  template <class Number>
  TROUPE_ANYWHERE float value(const Number* input, std::size_t i) const {
    const std::size_t own = i % channels;
    return static_cast<float>(input[i]) * std::pow(divisor(input + i - own, own), -beta);
  }

  template <class Number>
  [[nodiscard]] TROUPE_ANYWHERE float gradient(Recorded<Number> pass, std::size_t i) const {
    const std::size_t own = i % channels;
    const std::size_t pixel = i - own;
    float through_divisors = 0;
    for (std::size_t other = own - std::min(own, (size - 1) / 2); other < channels && other <= own + (size / 2);
         ++other) {
      through_divisors += static_cast<float>(pass.by_output[pixel + other]) *
                          static_cast<float>(pass.output[pixel + other]) / divisor(pass.input + pixel, other);
    }
    return (static_cast<float>(pass.by_output[i]) * std::pow(divisor(pass.input + pixel, own), -beta)) -
           (2 * beta * share * static_cast<float>(pass.input[i]) * through_divisors);
  }

 private:
  template <class Number>
  TROUPE_ANYWHERE float divisor(const Number* pixel, std::size_t own) const {
    float squares = 0;
    for (std::size_t other = own - std::min(own, size / 2); other < channels && other <= own + ((size - 1) / 2);
         ++other)
      squares += static_cast<float>(pixel[other]) * static_cast<float>(pixel[other]);
    return k + (share * squares);
  }
};

/// The means over `size` by `size` windows, which may overlap, that cover the image.
struct AdaptiveMeans {
  std::size_t channels = 0;
  std::size_t height = 0;
  std::size_t width = 0;
  std::size_t size = 0;

  /// Calls `visit(offset, share)` for each input pixel in a window. Both are counted over all samples.
  template <class Visit>
  TROUPE_ANYWHERE void for_each_pixel_in(std::size_t window, Visit visit) const {
    const Cells rows = overlapping(window / size % size, size, height);
    const Cells columns = overlapping(window % size, size, width);
    const std::size_t top = window / size / size * height;
    for (std::size_t y = rows.first; y < rows.first + rows.count; ++y) {
      for (std::size_t x = columns.first; x < columns.first + columns.count; ++x)
        visit((((top + y) * width) + x) * channels, 1 / static_cast<float>(rows.count * columns.count));
    }
  }

  /// The same the other way round.
  template <class Visit>
  TROUPE_ANYWHERE void for_each_window_over(std::size_t pixel, Visit visit) const {
    const Cells rows = overlapping(pixel / width % height, height, size);
    const Cells columns = overlapping(pixel % width, width, size);
    const std::size_t top = pixel / width / height * size;
    for (std::size_t y = rows.first; y < rows.first + rows.count; ++y) {
      for (std::size_t x = columns.first; x < columns.first + columns.count; ++x) {
        const std::size_t area = overlapping(y, size, height).count * overlapping(x, size, width).count;
        visit((((top + y) * size) + x) * channels, 1 / static_cast<float>(area));
      }
    }
  }

  template <class Number>
  TROUPE_ANYWHERE float value(const Number* input, std::size_t i) const {
    float sum = 0;
    for_each_pixel_in(i / channels, [&](std::size_t offset, float share) {
      sum += share * static_cast<float>(input[offset + (i % channels)]);
    });
    return sum;
  }

  template <class Number>
  [[nodiscard]] TROUPE_ANYWHERE float gradient(Recorded<Number> pass, std::size_t i) const {
    float sum = 0;
    for_each_window_over(i / channels, [&](std::size_t offset, float share) {
      sum += share * static_cast<float>(pass.by_output[offset + (i % channels)]);
    });
    return sum;
  }

 private:
  struct Cells {
    std::size_t first;
    std::size_t count;
  };

  /// Of a side cut into `others` cells, those that touch cell `index` of the same side cut into `cells`.
  TROUPE_ANYWHERE static Cells overlapping(std::size_t index, std::size_t cells, std::size_t others) {
    const std::size_t first = index * others / cells;
    return {first, ((((index + 1) * others) + cells - 1) / cells) - first};
  }
};

using Neighbourhood = std::variant<LocalResponse, AdaptiveMeans>;

}  // namespace troupe::formula
