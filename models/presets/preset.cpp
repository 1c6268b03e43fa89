#include "models/presets/preset.hpp"

#include <algorithm>
#include <cmath>

#include "core/check.hpp"

namespace troupe {
namespace {

using Layers = std::vector<LayerFactory>;

/// As torchvision lays out AlexNet and VGG.
std::unique_ptr<Model> make_classifier(std::unique_ptr<Preset> graph, const Layers& features, std::size_t pooled,
                                       const Layers& classifier) {
  Network::Value value = graph->input();
  for (std::size_t i = 0; i < features.size(); ++i)
    value = graph->add(fmt::format("features.{}", i), features[i], value);
  value = graph->add("flatten", flatten(), graph->add("avgpool", adaptive_avg_pool2d(pooled), value));
  for (std::size_t i = 0; i < classifier.size(); ++i)
    value = graph->add(fmt::format("classifier.{}", i), classifier[i], value);
  graph->finish(value);
  return graph;
}

std::unique_ptr<Model> make_alexnet(const Shape& input, std::size_t classes, const std::shared_ptr<const Loss>& loss) {
  const LayerFactory pool = max_pool2d({3, 2});
  return make_classifier(
      std::make_unique<Preset>(input, loss, Preset::Starts{}),
      {conv2d({64, 11, 4, 2}), relu(), pool, conv2d({192, 5, 1, 2}), relu(), pool, conv2d({384, 3, 1, 1}), relu(),
       conv2d({256, 3, 1, 1}), relu(), conv2d({256, 3, 1, 1}), relu(), pool},
      6, {dropout(), linear(4096), relu(), dropout(), linear(4096), relu(), linear(classes)});
}

std::unique_ptr<Model> make_vgg16(const Shape& input, std::size_t classes, const std::shared_ptr<const Loss>& loss) {
  Layers features;
  for (const auto& [width, depth] : {std::pair(64U, 2), {128, 2}, {256, 3}, {512, 3}, {512, 3}}) {
    for (int i = 0; i < depth; ++i) features.insert(features.end(), {conv2d({width, 3, 1, 1}), relu()});
    features.push_back(max_pool2d({2}));
  }
  return make_classifier(
      std::make_unique<Preset>(input, loss, Preset::Starts{Preset::Start::by_fan_out, Preset::Start::small, true}),
      features, 7, {linear(4096), relu(), dropout(), linear(4096), relu(), dropout(), linear(classes)});
}

Layers cifar10_layers(std::size_t classes) {
  return {conv2d({64, 5}), relu(),    max_pool2d({2}), conv2d({128, 5}), relu(),    max_pool2d({2}), conv2d({64, 3}),
          relu(),          flatten(), linear(256),     relu(),           dropout(), linear(classes)};
}

}  // namespace

void Preset::initialize(std::span<float> weights, Random& random) const {
  LayerGraph::initialize(weights, random);
  for (const Tensor& tensor : spec().tensors) {
    const std::span<float> own = weights.first(element_count(tensor.shape));
    weights = weights.subspan(own.size());
    if (starts_.zeroes_biases && tensor.name.ends_with(".bias")) std::ranges::fill(own, 0.0F);
    const Start start = tensor.shape.size() == 4 ? starts_.convolutions : starts_.linear;
    if (tensor.shape.size() < 2 || start == Start::usual) continue;
    const std::size_t fan_out = own.size() / tensor.shape[1];
    const float deviation = start == Start::small ? 0.01F : std::sqrt(2 / static_cast<float>(fan_out));
    for (float& weight : own) weight = deviation * random.normal();
  }
}

ModelFactory preset(const std::string& name, Shape input, std::size_t classes, std::shared_ptr<const Loss> loss) {
  if (name == "cifar10") return sequential(std::move(input), cifar10_layers(classes), std::move(loss));
  return [name, input = std::move(input), classes, loss = std::move(loss)] {
    if (name == "alexnet") return make_alexnet(input, classes, loss);
    if (name == "vgg16") return make_vgg16(input, classes, loss);
    std::unique_ptr<Model> model =
        name == "googlenet" ? make_googlenet(input, classes, loss) : make_resnet(name, input, classes, loss);
    require(model != nullptr,
            "there is no preset \"{}\"; there are cifar10, alexnet, vgg16, googlenet, resnet18, resnet50 and resnet152",
            name);
    return model;
  };
}

}  // namespace troupe
