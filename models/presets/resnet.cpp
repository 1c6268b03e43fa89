#include <array>

#include "models/layers/common.hpp"
#include "models/presets/preset.hpp"

namespace troupe {
namespace {

struct ResNetPlan {
  std::string_view name;
  std::array<std::size_t, 4> blocks;
  bool bottleneck;
};

constexpr std::array resnets = {ResNetPlan{"resnet18", {2, 2, 2, 2}, false}, ResNetPlan{"resnet50", {3, 4, 6, 3}, true},
                                ResNetPlan{"resnet152", {3, 8, 36, 3}, true}};

class ResNet final : public Preset {
 public:
  ResNet(const ResNetPlan& plan, const Shape& shape, std::size_t classes, std::shared_ptr<const Loss> loss)
      : Preset(shape, std::move(loss), {.convolutions = Start::by_fan_out}) {
    Value value = add("relu", relu(), convolve("conv1", "bn1", {64, 7, 2}, input()));
    value = add("maxpool", max_pool2d({3, 2, 1}), value);
    for (std::size_t level = 0; level < plan.blocks.size(); ++level) {
      for (std::size_t i = 0; i < plan.blocks.at(level); ++i) {
        const std::size_t stride = level > 0 && i == 0 ? 2 : 1;
        value = block(fmt::format("layer{}.{}", level + 1, i), plan.bottleneck, 64U << level, stride, value);
      }
    }
    finish(add("fc", linear(classes), add("avgpool", channel_means(), value)));
  }

 private:
  Value convolve(const std::string& name, const std::string& norm_name, Conv2dOptions options, const Value& value) {
    options.padding = options.kernel / 2;
    options.bias = false;
    return add(norm_name, batch_norm(), add(name, conv2d(options), value));
  }

  Value block(const std::string& name, bool bottleneck, std::size_t width, std::size_t stride, const Value& start) {
    using Convolutions = std::vector<Conv2dOptions>;
    const Convolutions path = bottleneck ? Convolutions{{width, 1}, {width, 3, stride}, {4 * width, 1}}
                                         : Convolutions{{width, 3, stride}, {width, 3}};
    Value value = start;
    for (std::size_t i = 1; i <= path.size(); ++i) {
      value = convolve(fmt::format("{}.conv{}", name, i), fmt::format("{}.bn{}", name, i), path[i - 1], value);
      if (i < path.size()) value = add(fmt::format("{}.relu{}", name, i), relu(), value);
    }
    const bool changes_shape = stride > 1 || start.shape[0] != path.back().out;
    const Value shortcut =
        changes_shape ? convolve(name + ".downsample.0", name + ".downsample.1", {path.back().out, 1, stride}, start)
                      : start;
    return add(name + ".relu", relu(), sum(value, shortcut));
  }
};

}  // namespace

std::unique_ptr<Model> make_resnet(std::string_view name, const Shape& input, std::size_t classes,
                                   std::shared_ptr<const Loss> loss) {
  const auto* plan = std::ranges::find(resnets, name, &ResNetPlan::name);
  return plan == resnets.end() ? nullptr : std::make_unique<ResNet>(*plan, input, classes, std::move(loss));
}

}  // namespace troupe
