#include <vector>

#include "models/cpu/kernels.hpp"

namespace troupe {
namespace {

/// One group after another, on copies of its channels.
class Grouped final : public Convolution {
 public:
  Grouped(std::unique_ptr<Convolution> one, const Window& window, std::size_t out_channels, std::size_t groups)
      : one_(std::move(one)),
        groups_(groups),
        in_{window.height * window.width, window.channels},
        out_{window.out_height() * window.out_width(), out_channels},
        weights_(out_channels * window.channels * window.kernel * window.kernel) {}

  void forward(std::size_t samples, const float* input, const float* weights, const float* bias,
               float* output) override {
    for (std::size_t group = 0; group < groups_; ++group) {
      one_->forward(samples, gather(in_, samples, group, input), weights + (group * weights_),
                    bias == nullptr ? nullptr : bias + (group * out_.channels), room(out_, samples));
      scatter(out_, group, output);
    }
  }

  void input_gradient(std::size_t samples, const float* output_gradient, const float* weights,
                      float* gradient) override {
    for (std::size_t group = 0; group < groups_; ++group) {
      one_->input_gradient(samples, gather(out_, samples, group, output_gradient), weights + (group * weights_),
                           room(in_, samples));
      scatter(in_, group, gradient);
    }
  }

  void weights_gradient(std::size_t samples, const float* input, const float* output_gradient,
                        float* gradient) override {
    for (std::size_t group = 0; group < groups_; ++group) {
      one_->weights_gradient(samples, gather(in_, samples, group, input), gather(out_, samples, group, output_gradient),
                             gradient + (group * weights_));
    }
  }

 private:
  /// One group's share of the input or the output.
  struct Side {
    std::size_t pixels;
    std::size_t channels;
    std::vector<float> values{};
  };

  static float* room(Side& side, std::size_t samples) {
    side.values.resize(samples * side.pixels * side.channels);
    return side.values.data();
  }

  const float* gather(Side& side, std::size_t samples, std::size_t group, const float* whole) const {
    copy_rows(samples * side.pixels, side.channels, {whole + (group * side.channels), groups_ * side.channels},
              {room(side, samples), side.channels});
    return side.values.data();
  }

  void scatter(const Side& side, std::size_t group, float* whole) const {
    copy_rows(side.values.size() / side.channels, side.channels, {side.values.data(), side.channels},
              {whole + (group * side.channels), groups_ * side.channels});
  }

  std::unique_ptr<Convolution> one_;
  std::size_t groups_;
  Side in_;
  Side out_;
  std::size_t weights_;
};

}  // namespace

std::unique_ptr<Convolution> grouped_convolution(const Kernels& kernels, Window window, std::size_t out_channels,
                                                 std::size_t groups) {
  window.channels /= groups;
  std::unique_ptr<Convolution> one = kernels.convolution(window, out_channels / groups);
  if (groups == 1) return one;
  return std::make_unique<Grouped>(std::move(one), window, out_channels / groups, groups);
}

}  // namespace troupe
