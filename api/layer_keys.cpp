#include <algorithm>

#include "api/job_keys.hpp"
#include "troupe/error.hpp"
#include "troupe/network.hpp"

namespace troupe {
namespace {

void allow_layer_keys(const Section& layer, Section::Names own) {
  own.insert(own.end(), {"type", "name", "from"});
  layer.allow(own);
}

LayerFactory read_window_layer(const Section& layer, std::string_view type) {
  if (type == "conv2d") {
    allow_layer_keys(layer, {"out", "kernel", "stride", "padding", "bias", "groups"});
    Conv2dOptions options{layer.required<std::size_t>("out"), layer.required<std::size_t>("kernel")};
    layer.read("stride", options.stride);
    layer.read("padding", options.padding);
    layer.read("bias", options.bias);
    layer.read("groups", options.groups);
    return conv2d(options);
  }
  if (type == "adaptive_avg_pool2d") {
    allow_layer_keys(layer, {"size"});
    return adaptive_avg_pool2d(layer.required<std::size_t>("size"));
  }
  allow_layer_keys(layer, {"kernel", "stride", "padding", "ceil_mode"});
  Pool2dOptions options{layer.required<std::size_t>("kernel")};
  layer.read("stride", options.stride);
  layer.read("padding", options.padding);
  layer.read("ceil_mode", options.ceil_mode);
  return type == "max_pool2d" ? max_pool2d(options) : avg_pool2d(options);
}

LayerFactory read_norm(const Section& layer, std::string_view type) {
  if (type == "batch_norm") {
    allow_layer_keys(layer, {"momentum", "eps"});
    BatchNormOptions options;
    layer.read("momentum", options.momentum);
    layer.read("eps", options.eps);
    return batch_norm(options);
  }
  allow_layer_keys(layer, {"size", "alpha", "beta", "k"});
  LocalResponseNormOptions options;
  layer.read("size", options.size);
  layer.read("alpha", options.alpha);
  layer.read("beta", options.beta);
  layer.read("k", options.k);
  return local_response_norm(options);
}

/// Null for a sum or a concatenation.
LayerFactory read_layer(const Section& layer, std::string_view type) {
  if (type.ends_with("2d")) return read_window_layer(layer, type);
  if (type.ends_with("_norm")) return read_norm(layer, type);
  if (type == "linear") {
    allow_layer_keys(layer, {"out", "bias"});
    bool bias = true;
    layer.read("bias", bias);
    return linear(layer.required<std::size_t>("out"), bias);
  }
  if (type == "dropout") {
    allow_layer_keys(layer, {"p"});
    double probability = 0.5;
    layer.read("p", probability);
    return dropout(probability);
  }
  allow_layer_keys(layer, {});
  if (type == "relu") return relu();
  if (type == "tanh") return tanh();
  if (type == "sigmoid") return sigmoid();
  return type == "flatten" ? flatten() : nullptr;
}

}  // namespace

std::vector<LayerKeys> read_layer_keys(const Section& model) {
  std::vector<LayerKeys> layers;
  std::vector<std::string> names = {"input"};
  for (const Section& layer : model.sections("layers")) {
    if (!layer.has("type"))
      allow_layer_keys(layer, {"out", "bias", "kernel", "stride", "padding", "momentum", "eps", "p"});
    const std::string_view type =
        layer.choice("type", {"linear", "conv2d", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "batch_norm",
                              "local_response_norm", "dropout", "relu", "tanh", "sigmoid", "flatten", "sum", "concat"});
    LayerKeys keys{std::to_string(layers.size()), read_layer(layer, type), type == "sum"};
    layer.read("name", keys.name);
    if (keys.name.empty() || std::ranges::count(names, keys.name) > 0)
      layer.refuse("name", "must not be empty, or in use");
    std::vector from = {names.back()};
    layer.has_list("from") ? layer.read("from", from) : layer.read("from", from[0]);
    if (keys.layer ? from.size() != 1 : from.size() < 2)
      layer.refuse("from", keys.layer ? "must be one name" : "must list at least two names");
    for (const std::string& name : from) {
      keys.from.push_back(static_cast<std::size_t>(std::ranges::find(names, name) - names.begin()));
      if (keys.from.back() == names.size())
        layer.refuse("from", "must name \"input\" or earlier layers, but has \"" + name + "\"");
    }
    names.push_back(keys.name);
    layers.push_back(std::move(keys));
  }
  if (layers.empty()) model.refuse("layers", "must list at least one layer, unless there is a preset");
  for (std::size_t value = 1; value < layers.size(); ++value) {
    if (std::ranges::none_of(layers, [&](const LayerKeys& each) { return std::ranges::count(each.from, value) > 0; }))
      model.refuse("layers", "has the layer \"" + names[value] + "\", which no other takes");
  }
  return layers;
}

ModelFactory network_of(std::vector<LayerKeys> layers, Shape input, std::shared_ptr<const Loss> loss) {
  return network([layers = std::move(layers), input = std::move(input), loss = std::move(loss)](Network& graph) {
    std::vector values = {graph.input("input", input)};
    for (const auto& [name, layer, is_sum, from] : layers) {
      std::vector<Network::Value> taken;
      std::ranges::transform(from, std::back_inserter(taken), [&](std::size_t index) { return values[index]; });
      Network::Value value = layer ? graph.add(name, layer, taken[0]) : taken[0];
      try {
        for (std::size_t i = 1; is_sum && i < taken.size(); ++i) value = graph.sum(value, taken[i]);
        values.push_back(layer || is_sum ? value : graph.concat(taken));
      } catch (const InputError& error) {
        throw InputError("model.layers[" + name + "]: " + error.what());
      }
    }
    graph.output(values.back(), {loss});
  });
}

}  // namespace troupe
