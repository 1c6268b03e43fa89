// The dense kernels for arm64, where oneDNN's products and most of its convolutions have no vector code.
// Every arm64 processor has NEON, so Eigen's products use it without a compiler flag.

#include <algorithm>

#include "core/aligned.hpp"
#include "core/range.hpp"
#include "models/cpu/kernels.hpp"
#include "troupe/eigen.hpp"

namespace troupe {
namespace {

/// Calls `use` with a view of the operand, whose type depends on whether it is transposed.
template <class Use>
void with_matrix(Operand operand, std::size_t rows, std::size_t columns, Use use) {
  const std::span values(operand.data, rows * columns);
  if (operand.transposed) return use(as_matrix(values, columns).transpose());
  use(as_matrix(values, rows));
}

void add_product(const Product& product) {
  auto result = as_matrix(std::span(product.result, product.rows * product.columns), product.rows);
  with_matrix(product.left, product.rows, product.depth, [&](const auto& left) {
    with_matrix(product.right, product.depth, product.columns,
                [&](const auto& right) { result.noalias() += left * right; });
  });
}

void multiply(const Product& product) {
  std::fill_n(product.result, product.rows * product.columns, 0.0F);
  add_product(product);
}

/// Writes the patch under each output pixel as a row, channels last, and multiplies a chunk of those rows at a time.
/// A chunk runs across samples, so that small images give large products too.
class ChunkedConvolution final : public Convolution {
 public:
  ChunkedConvolution(const Window& window, std::size_t out_channels)
      : window_(window),
        out_(out_channels),
        image_size_(window.height * window.width * window.channels),
        pixels_(window.out_height() * window.out_width()),
        taps_(window.kernel * window.kernel),
        patch_size_(taps_ * window.channels),
        patches_(rows_in_a_chunk * patch_size_),
        filters_(out_channels * patch_size_) {}

  void forward(std::size_t samples, const float* input, const float* weights, const float* bias,
               float* output) override {
    transpose(out_, window_.channels, taps_, weights, filters_.data());
    for_each_chunk(samples, [&](Range rows) {
      gather_patches(rows, input);
      float* result = output + (rows.begin * out_);
      multiply({rows.size(), out_, patch_size_, {patches_.data()}, {filters_.data(), true}, result});
      if (bias != nullptr) add_to_rows(rows.size(), out_, bias, result);
    });
  }

  void input_gradient(std::size_t samples, const float* output_gradient, const float* weights,
                      float* gradient) override {
    transpose(out_, window_.channels, taps_, weights, filters_.data());
    std::fill_n(gradient, samples * image_size_, 0.0F);
    for_each_chunk(samples, [&](Range rows) {
      multiply({rows.size(),
                patch_size_,
                out_,
                {output_gradient + (rows.begin * out_)},
                {filters_.data()},
                patches_.data()});
      for_each_run(rows, [&](const float* in_patch, std::size_t in_images) {
        add_to_rows(1, window_.channels, in_patch, gradient + in_images);
      });
    });
  }

  void weights_gradient(std::size_t samples, const float* input, const float* output_gradient,
                        float* gradient) override {
    std::ranges::fill(filters_, 0.0F);
    for_each_chunk(samples, [&](Range rows) {
      gather_patches(rows, input);
      add_product({out_,
                   patch_size_,
                   rows.size(),
                   {output_gradient + (rows.begin * out_), true},
                   {patches_.data()},
                   filters_.data()});
    });
    transpose(out_, taps_, window_.channels, filters_.data(), gradient);
  }

 private:
  static constexpr std::size_t rows_in_a_chunk = 256;

  template <class Visit>
  void for_each_chunk(std::size_t samples, Visit visit) const {
    const std::size_t rows = samples * pixels_;
    for (std::size_t first = 0; first < rows; first += rows_in_a_chunk)
      visit(Range{first, std::min(first + rows_in_a_chunk, rows)});
  }

  /// Visits the channels of each tap that lies inside its image: their place in the chunk, and in the images.
  template <class Visit>
  void for_each_run(Range rows, Visit visit) {
    for (std::size_t row = rows.begin; row < rows.end; ++row) {
      float* patch = &patches_[(row - rows.begin) * patch_size_];
      const std::size_t image = row / pixels_ * image_size_;
      const std::size_t out = row % pixels_;
      window_.for_each_tap(out / window_.out_width(), out % window_.out_width(),
                           [&](std::size_t tap, std::size_t pixel) {
                             visit(patch + (tap * window_.channels), image + (pixel * window_.channels));
                           });
    }
  }

  void gather_patches(Range rows, const float* images) {
    if (window_.padding > 0) std::fill_n(patches_.data(), rows.size() * patch_size_, 0.0F);
    for_each_run(rows, [&](float* in_patch, std::size_t in_images) {
      std::copy_n(images + in_images, window_.channels, in_patch);
    });
  }

  Window window_;
  std::size_t out_;
  std::size_t image_size_;
  std::size_t pixels_;
  std::size_t taps_;
  std::size_t patch_size_;
  AlignedFloats patches_;
  /// Weights or their gradient, as [out, kernel, kernel, in].
  AlignedFloats filters_;
};

}  // namespace

Kernels neon_kernels() {
  return {multiply, [](const Window& window, std::size_t out_channels) -> std::unique_ptr<Convolution> {
            return std::make_unique<ChunkedConvolution>(window, out_channels);
          }};
}

}  // namespace troupe
