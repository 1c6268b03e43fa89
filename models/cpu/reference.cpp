#include <algorithm>
#include <vector>

#include "models/cpu/kernels.hpp"
#include "troupe/eigen.hpp"

namespace troupe {
namespace {

// Copying serves both orientations with a single instantiation of Eigen's product.
RowMatrix copy_of(Operand operand, std::size_t rows, std::size_t columns) {
  const std::span values(operand.data, rows * columns);
  if (operand.transposed) return as_matrix(values, columns).transpose();
  return as_matrix(values, rows);
}

void multiply_copies(const Product& product) {
  as_matrix(std::span(product.result, product.rows * product.columns), product.rows).noalias() =
      copy_of(product.left, product.rows, product.depth) * copy_of(product.right, product.depth, product.columns);
}

/// Writes out the patch under each output pixel as a row, which turns a convolution into a product.
class PatchConvolution final : public Convolution {
 public:
  PatchConvolution(const Window& window, std::size_t out_channels)
      : window_(window),
        out_channels_(out_channels),
        image_size_(window.height * window.width * window.channels),
        pixels_(window.out_height() * window.out_width()),
        patch_size_(window.channels * window.kernel * window.kernel),
        patches_(pixels_ * patch_size_) {}

  void forward(std::size_t samples, const float* input, const float* weights, const float* bias,
               float* output) override {
    for (std::size_t sample = 0; sample < samples; ++sample) {
      gather_patches(input + (sample * image_size_));
      multiply_copies({pixels_,
                       out_channels_,
                       patch_size_,
                       {patches_.data()},
                       {weights, true},
                       output + (sample * pixels_ * out_channels_)});
    }
    if (bias != nullptr) add_to_rows(samples * pixels_, out_channels_, bias, output);
  }

  void input_gradient(std::size_t samples, const float* output_gradient, const float* weights,
                      float* gradient) override {
    std::fill_n(gradient, samples * image_size_, 0.0F);
    for (std::size_t sample = 0; sample < samples; ++sample) {
      multiply_copies({pixels_,
                       patch_size_,
                       out_channels_,
                       {output_gradient + (sample * pixels_ * out_channels_)},
                       {weights},
                       patches_.data()});
      float* image = gradient + (sample * image_size_);
      for_each_element([&](std::size_t in_patches, std::size_t in_image) { image[in_image] += patches_[in_patches]; });
    }
  }

  void weights_gradient(std::size_t samples, const float* input, const float* output_gradient,
                        float* gradient) override {
    std::vector<float> of_sample(out_channels_ * patch_size_);
    std::fill_n(gradient, of_sample.size(), 0.0F);
    for (std::size_t sample = 0; sample < samples; ++sample) {
      gather_patches(input + (sample * image_size_));
      multiply_copies({out_channels_,
                       patch_size_,
                       pixels_,
                       {output_gradient + (sample * pixels_ * out_channels_), true},
                       {patches_.data()},
                       of_sample.data()});
      add_to_rows(1, of_sample.size(), of_sample.data(), gradient);
    }
  }

 private:
  template <class Visit>
  void for_each_element(Visit visit) const {
    const std::size_t taps = window_.kernel * window_.kernel;
    for (std::size_t out = 0; out < pixels_; ++out) {
      window_.for_each_tap(
          out / window_.out_width(), out % window_.out_width(), [&](std::size_t tap, std::size_t pixel) {
            for (std::size_t channel = 0; channel < window_.channels; ++channel) {
              visit((out * patch_size_) + (channel * taps) + tap, (pixel * window_.channels) + channel);
            }
          });
    }
  }

  void gather_patches(const float* image) {
    std::ranges::fill(patches_, 0.0F);
    for_each_element([&](std::size_t in_patches, std::size_t in_image) { patches_[in_patches] = image[in_image]; });
  }

  Window window_;
  std::size_t out_channels_;
  std::size_t image_size_;
  std::size_t pixels_;
  std::size_t patch_size_;
  std::vector<float> patches_;
};

}  // namespace

Kernels reference_kernels() {
  return {multiply_copies, [](const Window& window, std::size_t out_channels) -> std::unique_ptr<Convolution> {
            return std::make_unique<PatchConvolution>(window, out_channels);
          }};
}

}  // namespace troupe
