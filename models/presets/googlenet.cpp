#include <array>

#include "models/presets/preset.hpp"

namespace troupe {
namespace {

class GoogLeNet final : public Preset {
 public:
  GoogLeNet(const Shape& shape, std::size_t classes, const std::shared_ptr<const Loss>& loss)
      : Preset(shape, loss, {Start::small, Start::small}) {
    Value value = halve("maxpool1", 3, convolve("conv1", {64, 7, 2}, input()));
    value = halve("maxpool2", 3, convolve("conv3", {192, 3}, convolve("conv2", {64, 1}, value)));
    value = inception("3a", {64, 96, 128, 16, 32, 32}, value);
    value = halve("maxpool3", 3, inception("3b", {128, 128, 192, 32, 96, 64}, value));
    const Value early = inception("4a", {192, 96, 208, 16, 48, 64}, value);
    value = inception("4b", {160, 112, 224, 24, 64, 64}, early);
    value = inception("4c", {128, 128, 256, 24, 64, 64}, value);
    const Value late = inception("4d", {112, 144, 288, 32, 64, 64}, value);
    value = halve("maxpool4", 2, inception("4e", {256, 160, 320, 32, 128, 128}, late));
    value = inception("5a", {256, 160, 320, 32, 128, 128}, value);
    value = inception("5b", {384, 192, 384, 48, 128, 128}, value);
    output(auxiliary("aux1", classes, early), {.loss = loss, .weight = 0.3, .auxiliary = true});
    output(auxiliary("aux2", classes, late), {.loss = loss, .weight = 0.3, .auxiliary = true});
    value = add("flatten", flatten(), add("avgpool", adaptive_avg_pool2d(1), value));
    finish(add("fc", linear(classes), add("dropout", dropout(0.2), value)));
  }

 private:
  Value convolve(const std::string& name, Conv2dOptions options, const Value& value) {
    options.padding = options.kernel / 2;
    options.bias = false;
    return add(name + ".relu", relu(),
               add(name + ".bn", batch_norm({.eps = 1e-3}), add(name + ".conv", conv2d(options), value)));
  }

  Value halve(const std::string& name, std::size_t kernel, const Value& value) {
    return add(name, max_pool2d({.kernel = kernel, .stride = 2, .ceil_mode = true}), value);
  }

  // The paper's third branch is 5 x 5, but torchvision's weights are for 3 x 3.
  Value inception(const std::string& number, const std::array<std::size_t, 6>& widths, const Value& value) {
    const std::string name = "inception" + number + ".branch";
    return concat({convolve(name + "1", {widths[0], 1}, value),
                   convolve(name + "2.1", {widths[2], 3}, convolve(name + "2.0", {widths[1], 1}, value)),
                   convolve(name + "3.1", {widths[4], 3}, convolve(name + "3.0", {widths[3], 1}, value)),
                   convolve(name + "4.1", {widths[5], 1}, add(name + "4.0", max_pool2d({3, 1, 1}), value))});
  }

  Value auxiliary(const std::string& name, std::size_t classes, Value value) {
    value = convolve(name + ".conv", {128, 1}, add(name + ".avgpool", adaptive_avg_pool2d(4), value));
    value = add(name + ".relu", relu(), add(name + ".fc1", linear(1024), add(name + ".flatten", flatten(), value)));
    return add(name + ".fc2", linear(classes), add(name + ".dropout", dropout(0.7), value));
  }
};

}  // namespace

std::unique_ptr<Model> make_googlenet(const Shape& input, std::size_t classes,
                                      const std::shared_ptr<const Loss>& loss) {
  return std::make_unique<GoogLeNet>(input, classes, loss);
}

}  // namespace troupe
