#include <algorithm>

#include "models/layers/common.hpp"

namespace troupe {
namespace {

class AdaptiveAvgPool2d final : public BuiltInLayer {
 public:
  explicit AdaptiveAvgPool2d(std::size_t size) : size_(size) {}

  LayerSpec build(const Shape& input) override {
    require(size_ > 0, "adaptive_avg_pool2d: size must be above 0");
    image_ = window_over("adaptive_avg_pool2d", input, 1, 1, 0);
    return {.output = {image_.channels, size_, size_},
            .description = "adaptive_avg_pool2d",
            .layout = Layout::channels_last};
  }

  [[nodiscard]] Operation operation() const override {
    if (size_ == 1) return operation::ChannelMeans{image_.channels};
    require(image_.height == size_ && image_.width == size_,
            "adaptive_avg_pool2d runs on a GPU only to the size 1, or to its input's");
    return operation::Reshape{};
  }

  void forward(const LayerPass& pass) override {
    std::ranges::fill(pass.output, 0.0F);
    for_each_pair(pass.samples, [&](std::size_t out, std::size_t in, float share) {
      add_share(&pass.input[in], share, &pass.output[out]);
    });
  }

  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    std::ranges::fill(gradients.input, 0.0F);
    for_each_pair(pass.samples, [&](std::size_t out, std::size_t in, float share) {
      add_share(&gradients.output[out], share, &gradients.input[in]);
    });
  }

 private:
  [[nodiscard]] Range covered(std::size_t index, std::size_t length) const {
    return {index * length / size_, (((index + 1) * length) + size_ - 1) / size_};
  }

  /// Calls `visit` with the offsets of an output pixel and of each input pixel under it, and that one's share.
  template <class Visit>
  void for_each_pair(std::size_t samples, Visit visit) const {
    for (std::size_t out = 0; out < samples * size_ * size_; ++out) {
      const Range rows = covered(out / size_ % size_, image_.height);
      const Range columns = covered(out % size_, image_.width);
      const float share = 1 / static_cast<float>(rows.size() * columns.size());
      for (std::size_t y = rows.begin; y < rows.end; ++y) {
        const std::size_t row = ((out / size_ / size_ * image_.height) + y) * image_.width;
        for (std::size_t x = columns.begin; x < columns.end; ++x)
          visit(out * image_.channels, (row + x) * image_.channels, share);
      }
    }
  }

  void add_share(const float* from, float share, float* to) const {
    for (std::size_t channel = 0; channel < image_.channels; ++channel) to[channel] += share * from[channel];
  }

  std::size_t size_;
  Window image_;
};

}  // namespace

LayerFactory adaptive_avg_pool2d(std::size_t size) { return factory_of<AdaptiveAvgPool2d>(size); }

}  // namespace troupe
