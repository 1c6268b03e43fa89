#include "models/cpu/pooled_stem.hpp"

#include <algorithm>
#include <cstring>

#include "core/aligned.hpp"
#include "models/cpu/kernels.hpp"

namespace troupe {
namespace {

/// With a square's four pixels, that makes eight sums in flight.
constexpr std::size_t vectors = 2;

/// A padded image, and where in it the terms of each sum lie.
struct Image {
  Image(const Window& shape, std::size_t out_channels)
      : window(shape),
        out(out_channels),
        row((window.width + (2 * window.padding)) * window.channels),
        padded((window.height + (2 * window.padding)) * row) {
    const std::size_t right = window.stride * window.channels;
    const std::size_t down = window.stride * row;
    pixels = {0, right, down, down + right};
    for (std::size_t y = 0; y < window.out_height(); y += 2) {
      for (std::size_t x = 0; x < window.out_width(); x += 2) squares.push_back((y * down) + (x * right));
    }
    for (std::size_t channel = 0; channel < window.channels; ++channel) {
      for (std::size_t tap = 0; tap < window.kernel * window.kernel; ++tap)
        terms.push_back((tap / window.kernel * row) + (tap % window.kernel * window.channels) + channel);
    }
  }

  void load(const float* images, std::size_t sample) {
    const std::size_t width = window.width * window.channels;
    copy_rows(window.height, width, {images + (sample * window.height * width), width},
              {&padded[window.padding * (row + window.channels)], row});
  }

  Window window;
  std::size_t out;
  std::size_t row;
  std::vector<float> padded;
  /// Offsets: of each square that is pooled, of its pixels from there, and of a pixel's terms from there.
  std::vector<std::size_t> squares;
  std::array<std::size_t, 4> pixels{};
  std::vector<std::size_t> terms;
};

/// One image's pooled output, or its gradient.
template <class Float>
struct Pooled {
  Float* values;
  std::int32_t* winners;
};

template <class Vector>
using Integers = decltype(Vector{} < Vector{});

template <class Vector>
TROUPE_INLINE_SIMD void convolve(const Image& image, const float* filters, float floor, Pooled<float> output) {
  constexpr std::size_t lanes = lanes_of<Vector>;
  const float* bias = filters + (image.terms.size() * image.out);
  for (std::size_t square = 0; square < image.squares.size(); ++square) {
    for (std::size_t channel = 0; channel < image.out; channel += vectors * lanes) {
      std::array<std::array<Vector, 4>, vectors> sums{};
#pragma GCC unroll 8
      for (std::size_t i = 0; i < 4 * vectors; ++i) sums[i / 4][i % 4] = Unaligned<Vector>::at(bias + channel)[i / 4];
      const float* weights = filters + channel;
      for (const std::size_t term : image.terms) {
        const float* inputs = &image.padded[image.squares[square] + term];
#pragma GCC unroll 8
        for (std::size_t i = 0; i < 4 * vectors; ++i)
          sums[i / 4][i % 4] += inputs[image.pixels[i % 4]] * Unaligned<Vector>::at(weights)[i / 4];
        weights += image.out;
      }
#pragma GCC unroll 2
      for (std::size_t v = 0; v < vectors; ++v) {
        const std::size_t place = (square * image.out) + channel + (v * lanes);
        Vector best = Vector{} + floor;
        Integers<Vector> winner{};
        take_best_of_four(sums[v], best, winner);
        std::memcpy(output.values + place, &best, sizeof best);
        std::memcpy(output.winners + place, &winner, sizeof winner);
      }
    }
  }
}

template <class Vector>
TROUPE_INLINE_SIMD void add_gradient(const Image& image, Pooled<const float> output, float* filters) {
  constexpr std::size_t lanes = lanes_of<Vector>;
  for (std::size_t square = 0; square < image.squares.size(); ++square) {
    for (std::size_t channel = 0; channel < image.out; channel += vectors * lanes) {
      std::array<std::array<Vector, 4>, vectors> routed{};
#pragma GCC unroll 8
      for (std::size_t i = 0; i < 4 * vectors; ++i) {
        const std::size_t place = (square * image.out) + channel + (i / 4 * lanes);
        Integers<Vector> winner{};
        std::memcpy(&winner, output.winners + place, sizeof winner);
        const Vector gradient = *Unaligned<Vector>::at(output.values + place);
        routed[i / 4][i % 4] = winner == static_cast<int>(i % 4) ? gradient : Vector{};
      }
      float* sums = filters + channel;
      for (const std::size_t term : image.terms) {
        const float* inputs = &image.padded[image.squares[square] + term];
        const std::array values = {inputs[0], inputs[image.pixels[1]], inputs[image.pixels[2]],
                                   inputs[image.pixels[3]]};
#pragma GCC unroll 2
        for (std::size_t v = 0; v < vectors; ++v) {
          Vector sum = Unaligned<Vector>::at(sums)[v];
#pragma GCC unroll 4
          for (std::size_t pixel = 0; pixel < 4; ++pixel) sum += values[pixel] * routed[v][pixel];
          Unaligned<Vector>::at(sums)[v] = sum;
        }
        sums += image.out;
      }
    }
  }
}

template <class Vector>
struct WithSimd {
  TROUPE_SIMD static void forward(const Image& image, const float* filters, float floor, Pooled<float> output) {
    convolve<Vector>(image, filters, floor, output);
  }
  TROUPE_SIMD static void backward(const Image& image, Pooled<const float> output, float* filters) {
    add_gradient<Vector>(image, output, filters);
  }
};

struct WithAvx512 {
  TROUPE_AVX512 static void forward(const Image& image, const float* filters, float floor, Pooled<float> output) {
    convolve<Sixteen>(image, filters, floor, output);
  }
  TROUPE_AVX512 static void backward(const Image& image, Pooled<const float> output, float* filters) {
    add_gradient<Sixteen>(image, output, filters);
  }
};

template <class Instructions>
class Stem final : public PooledStem {
 public:
  Stem(const Window& window, std::size_t out_channels, MaxPooling& pooling)
      : image_(window, out_channels), pooling_(pooling), filters_((image_.terms.size() + 1) * out_channels) {}

  void forward(std::size_t samples, const float* input, const float* weights, const float* bias,
               float* output) override {
    transpose(1, image_.out, image_.terms.size(), weights, filters_.data());
    if (bias != nullptr) std::copy_n(bias, image_.out, &filters_[image_.terms.size() * image_.out]);
    std::int32_t* winners = pooling_.winners(samples);
    for (std::size_t sample = 0, place = 0; sample < samples; ++sample, place += pooling_.out_size()) {
      image_.load(input, sample);
      Instructions::forward(image_, filters_.data(), pooling_.floor(), {output + place, winners + place});
    }
  }

  void weights_gradient(std::size_t samples, const float* input, const float* output_gradient,
                        float* gradient) override {
    std::ranges::fill(filters_, 0.0F);
    std::int32_t* winners = pooling_.winners(samples);
    for (std::size_t sample = 0, place = 0; sample < samples; ++sample, place += pooling_.out_size()) {
      image_.load(input, sample);
      Instructions::backward(image_, {output_gradient + place, winners + place}, filters_.data());
    }
    transpose(1, image_.terms.size(), image_.out, filters_.data(), gradient);
  }

 private:
  Image image_;
  MaxPooling& pooling_;
  /// The weights or their gradient as [term, out], and then the bias.
  AlignedFloats filters_;
};

}  // namespace

std::unique_ptr<PooledStem> pooled_stem(const Window& window, std::size_t out_channels, MaxPooling& pooling,
                                        Lanes lanes) {
  constexpr std::size_t most_channels = 4;
  constexpr std::size_t largest_kernel = 5;
  if (window.channels > most_channels || window.kernel > largest_kernel ||
      out_channels % (vectors * lanes_of<Register>) != 0 || !pooling.halves_the_image() || !has_simd())
    return nullptr;
  if (out_channels % (vectors * 16) == 0) {
    if (lanes == Lanes::sixteen_emulated)
      return std::make_unique<Stem<WithSimd<Sixteen>>>(window, out_channels, pooling);
    if (has_avx512()) return std::make_unique<Stem<WithAvx512>>(window, out_channels, pooling);
  }
  return std::make_unique<Stem<WithSimd<Register>>>(window, out_channels, pooling);
}

}  // namespace troupe
