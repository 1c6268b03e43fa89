#include "models/layers/common.hpp"

namespace troupe {
namespace {

class Pooling : public BuiltInLayer {
 public:
  Pooling(const char* name, Pool2dOptions options) : name_(name), options_(options) {}

  LayerSpec declare(const Shape& input) override {
    const auto [kernel, stride, padding, ceil_mode] = options_;
    window_ = window_over(name_, input, kernel, stride == 0 ? kernel : stride, padding);
    require(padding <= kernel / 2, "{}: its padding must be at most half of its kernel", name_);
    window_.ceil_mode = ceil_mode;
    return {.description = fmt::format("{} kernel={} stride={} padding={}{}", name_, kernel, window_.stride, padding,
                                       ceil_mode ? " ceil_mode" : ""),
            .layout = Layout::channels_last};
  }

  [[nodiscard]] LayerSettings settings() const override {
    return {name_,
            {{"kernel", options_.kernel},
             {"stride", window_.stride},
             {"padding", options_.padding},
             {"ceil_mode", options_.ceil_mode}}};
  }

 protected:
  graph::Window window_;

 private:
  const char* name_;
  Pool2dOptions options_;
};

class MaxPool2d final : public Pooling {
 public:
  explicit MaxPool2d(Pool2dOptions options) : Pooling("max_pool2d", options) {}

  void add_to(LayerSite& site) const override { site.apply(op::MaxPool{window_}); }
};

class AvgPool2d final : public Pooling {
 public:
  explicit AvgPool2d(Pool2dOptions options) : Pooling("avg_pool2d", options) {
    require(!options.ceil_mode, "avg_pool2d: ceil_mode is only for max_pool2d");
  }

  void add_to(LayerSite& site) const override {
    site.apply(op::Means{window_.down(), window_.across(), window_.output(window_.channels)});
  }
};

op::Means adaptive_means(const Shape& image, std::size_t size, Shape output) {
  constexpr auto adaptive = graph::Axis::Kind::adaptive;
  return {{adaptive, image[1], size}, {adaptive, image[2], size}, std::move(output)};
}

class AdaptiveAvgPool2d final : public BuiltInLayer {
 public:
  explicit AdaptiveAvgPool2d(std::size_t size) : size_(size) {}

  LayerSpec declare(const Shape& input) override {
    require(size_ > 0, "adaptive_avg_pool2d: size must be above 0");
    image_ = window_over("adaptive_avg_pool2d", input, 1, 1, 0).input();
    return {.description = "adaptive_avg_pool2d", .layout = Layout::channels_last};
  }

  [[nodiscard]] LayerSettings settings() const override { return {"adaptive_avg_pool2d", {{"size", size_}}}; }
  void add_to(LayerSite& site) const override {
    const Shape output = {image_[0], size_, size_};
    if (output != image_) site.apply(adaptive_means(image_, size_, output));
  }

 private:
  std::size_t size_;
  Shape image_;
};

class ChannelMeans final : public BuiltInLayer {
 public:
  LayerSpec declare(const Shape& /*input*/) override {
    return {.description = "channel_means", .layout = Layout::channels_last};
  }
  [[nodiscard]] LayerSettings settings() const override { return {"channel_means"}; }
  void add_to(LayerSite& site) const override {
    const graph::Value input = site.graph.values[site.input];
    site.apply(adaptive_means({input.channels(), 1, input.size() / input.channels()}, 1, {input.channels()}));
  }
};

}  // namespace

LayerFactory channel_means() { return factory_of<ChannelMeans>(); }
LayerFactory adaptive_avg_pool2d(std::size_t size) { return factory_of<AdaptiveAvgPool2d>(size); }
LayerFactory max_pool2d(Pool2dOptions options) { return factory_of<MaxPool2d>(options); }
LayerFactory avg_pool2d(Pool2dOptions options) { return factory_of<AvgPool2d>(options); }

}  // namespace troupe
