// Each non-zero of the output's gradient touches one window. In a padded, channels-last image, a row of that window
// is one run of floats, so both gradients are sums of runs.

#include <algorithm>

#include "core/aligned.hpp"
#include "models/cpu/non_zeros.hpp"
#include "models/cpu/sparse.hpp"

namespace troupe {
namespace {

constexpr std::size_t lanes = lanes_of<Register>;

TROUPE_SIMD void add_runs(Terms terms, const float* runs, std::size_t size, float* result) {
  if (terms.count == 0) return;
  std::size_t done = 0;
  for (; done + (12 * lanes) <= size; done += 12 * lanes)
    sum_rows<Register, 12>(terms, runs + done, true, result + done);
  for (; done + (4 * lanes) <= size; done += 4 * lanes) sum_rows<Register, 4>(terms, runs + done, true, result + done);
  for (; done < size; done += lanes) sum_rows<Register, 1>(terms, runs + done, true, result + done);
}

class SparseBackward final : public Convolution {
 public:
  SparseBackward(std::unique_ptr<Convolution> dense, const Window& window, std::size_t out_channels)
      : dense_(std::move(dense)),
        window_(window),
        out_channels_(out_channels),
        pixels_(window.out_height() * window.out_width()),
        run_(window.kernel * window.channels),
        filter_(window.kernel * run_),
        padded_row_((window.width + (2 * window.padding)) * window.channels),
        padded_((window.height + (2 * window.padding)) * padded_row_),
        filters_(out_channels * filter_) {
    for (std::size_t pixel = 0; pixel < pixels_; ++pixel) {
      const std::size_t corner =
          ((pixel / window.out_width()) * padded_row_) + ((pixel % window.out_width()) * window.channels);
      corners_.push_back(static_cast<std::uint32_t>(corner * window.stride));
    }
  }

  void forward(std::size_t samples, const float* input, const float* weights, const float* bias,
               float* output) override {
    dense_->forward(samples, input, weights, bias, output);
  }

  void input_gradient(std::size_t samples, const float* output_gradient, const float* weights,
                      float* gradient) override {
    if (!pays_off(samples, output_gradient)) return dense_->input_gradient(samples, output_gradient, weights, gradient);
    transpose(out_channels_, window_.channels, window_.kernel * window_.kernel, weights, filters_.data());
    for (std::size_t sample = 0; sample < samples; ++sample) {
      gather(output_gradient, sample, filter_);
      std::ranges::fill(padded_, 0.0F);
      for (std::size_t dy = 0; dy < window_.kernel; ++dy) {
        for (std::size_t pixel = 0; pixel < pixels_; ++pixel) {
          add_runs(by_pixel_.list(pixel), &filters_[dy * run_], run_, &padded_[corners_[pixel] + (dy * padded_row_)]);
        }
      }
      for (std::size_t y = 0; y < window_.height; ++y)
        gradient = std::copy_n(inside(y), window_.width * window_.channels, gradient);
    }
  }

  void weights_gradient(std::size_t samples, const float* input, const float* output_gradient,
                        float* gradient) override {
    if (!pays_off(samples, output_gradient)) return dense_->weights_gradient(samples, input, output_gradient, gradient);
    std::ranges::fill(filters_, 0.0F);
    std::ranges::fill(padded_, 0.0F);
    const std::size_t row = window_.width * window_.channels;
    for (std::size_t sample = 0; sample < samples; ++sample) {
      for (std::size_t y = 0; y < window_.height; ++y, input += row) std::copy_n(input, row, inside(y));
      gather(output_gradient, sample, 1);
      sort_by_channel();
      for (std::size_t out = 0; out < out_channels_; ++out) {
        const Terms terms{&values_[out * pixels_], &offsets_[out * pixels_], counts_[out]};
        for (std::size_t dy = 0; dy < window_.kernel; ++dy) {
          add_runs(terms, &padded_[dy * padded_row_], run_, &filters_[(out * filter_) + (dy * run_)]);
        }
      }
    }
    transpose(out_channels_, window_.kernel * window_.kernel, window_.channels, filters_.data(), gradient);
  }

 private:
  [[nodiscard]] bool pays_off(std::size_t samples, const float* output_gradient) const {
    constexpr double highest_density = 0.3;
    return is_sparse(output_gradient, samples * pixels_ * out_channels_, highest_density);
  }

  float* inside(std::size_t y) {
    return &padded_[((y + window_.padding) * padded_row_) + (window_.padding * window_.channels)];
  }

  void gather(const float* output_gradient, std::size_t sample, std::size_t offset_step) {
    by_pixel_.reset(pixels_ * out_channels_);
    by_pixel_.gather({output_gradient + (sample * pixels_ * out_channels_), pixels_, out_channels_, out_channels_},
                     static_cast<std::uint32_t>(offset_step));
  }

  void sort_by_channel() {
    values_.resize(out_channels_ * pixels_);
    offsets_.resize(values_.size());
    counts_.assign(out_channels_, 0);
    for (std::size_t pixel = 0; pixel < pixels_; ++pixel) {
      const Terms terms = by_pixel_.list(pixel);
      for (std::size_t i = 0; i < terms.count; ++i) {
        const std::size_t place = (terms.offsets[i] * pixels_) + counts_[terms.offsets[i]]++;
        values_[place] = terms.values[i];
        offsets_[place] = corners_[pixel];
      }
    }
  }

  std::unique_ptr<Convolution> dense_;
  Window window_;
  std::size_t out_channels_;
  std::size_t pixels_;
  std::size_t run_;
  std::size_t filter_;
  std::size_t padded_row_;
  AlignedFloats padded_;
  /// Weights or their gradient, as [out, kernel, kernel, in].
  AlignedFloats filters_;
  /// Where each output pixel's window begins in the padded image.
  std::vector<std::uint32_t> corners_;
  NonZeros by_pixel_;
  std::vector<float> values_;
  std::vector<std::uint32_t> offsets_;
  std::vector<std::size_t> counts_;
};

}  // namespace

std::unique_ptr<Convolution> with_sparse_backward(std::unique_ptr<Convolution> dense, const Window& window,
                                                  std::size_t out_channels) {
  constexpr std::size_t largest = 1U << 30U;  // offsets have 32 bits
  const std::size_t side = std::max(window.height, window.width) + (2 * window.padding);
  const bool fits = std::max(side * side, out_channels * window.kernel * window.kernel) * window.channels < largest;
  if (window.channels % lanes != 0 || !fits) return dense;
  return std::make_unique<SparseBackward>(std::move(dense), window, out_channels);
}

}  // namespace troupe
