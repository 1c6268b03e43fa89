#include <algorithm>

#include "api/job_keys.hpp"
#include "core/check.hpp"
#include "core/text.hpp"
#include "troupe/sparse_models.hpp"

namespace troupe {
namespace {

using ModelFor = std::function<ModelFactory(const Schema&)>;

LayerFactory read_layer(const Section& layer) {
  if (!layer.has("type")) layer.allow({"type", "out", "bias", "kernel", "stride", "padding", "momentum", "eps", "p"});
  const std::string_view type = layer.choice("type", {"linear", "conv2d", "max_pool2d", "avg_pool2d", "batch_norm",
                                                      "dropout", "relu", "tanh", "sigmoid", "flatten"});
  if (type == "linear") {
    layer.allow({"type", "out", "bias"});
    bool bias = true;
    layer.read("bias", bias);
    return linear(layer.required<std::size_t>("out"), bias);
  }
  if (type == "conv2d") {
    layer.allow({"type", "out", "kernel", "stride", "padding", "bias"});
    Conv2dOptions options{layer.required<std::size_t>("out"), layer.required<std::size_t>("kernel")};
    layer.read("stride", options.stride);
    layer.read("padding", options.padding);
    layer.read("bias", options.bias);
    return conv2d(options);
  }
  if (type.ends_with("pool2d")) {
    layer.allow({"type", "kernel", "stride", "padding"});
    Pool2dOptions options{layer.required<std::size_t>("kernel")};
    layer.read("stride", options.stride);
    layer.read("padding", options.padding);
    return type == "max_pool2d" ? max_pool2d(options) : avg_pool2d(options);
  }
  if (type == "batch_norm") {
    layer.allow({"type", "momentum", "eps"});
    BatchNormOptions options;
    layer.read("momentum", options.momentum);
    layer.read("eps", options.eps);
    return batch_norm(options);
  }
  if (type == "dropout") {
    layer.allow({"type", "p"});
    double probability = 0.5;
    layer.read("p", probability);
    return dropout(probability);
  }
  layer.allow({"type"});
  if (type == "relu") return relu();
  if (type == "tanh") return tanh();
  return type == "sigmoid" ? sigmoid() : flatten();
}

std::vector<LayerFactory> read_layers(const Section& model) {
  std::vector<LayerFactory> layers;
  for (const Section& layer : model.sections("layers")) layers.push_back(read_layer(layer));
  if (layers.empty()) model.refuse("layers", "must list at least one layer, unless there is a preset");
  return layers;
}

std::shared_ptr<const Loss> read_loss(const Section& model, std::string_view fallback = "") {
  const std::string_view loss = model.choice("loss", {"cross_entropy", "logistic", "mse"}, fallback);
  if (loss == "cross_entropy") return cross_entropy();
  return loss == "logistic" ? logistic() : mse();
}

std::size_t read_classes(const Section& model, std::size_t classes) {
  model.read("classes", classes);
  if (classes == 0) model.refuse("classes", "must be above 0");
  return classes;
}

Shape input_shape(const Schema& schema) {
  const auto input = std::ranges::find(schema, "input", &Column::name);
  require(input != schema.end() && input->type == ColumnType::dense,
          "the model needs a dense column \"input\", but the data has {}; for LIBSVM, set data.features",
          to_text(schema));
  return input->shape;
}

ModelFor read_click_model(const Section& model) {
  model.allow({"preset", "init", "loss", "width", "initial_range", "layers"});
  ClickModelOptions options{.loss = read_loss(model, "logistic")};
  double range = options.initial_range;
  model.read("width", options.width);
  model.read("initial_range", range);
  options.initial_range = static_cast<float>(range);
  if (model.has("layers")) options.layers = read_layers(model);
  return [options](const Schema& schema) { return click_model(schema, options); };
}

ModelFor read_deepwalk(const Section& model) {
  model.allow({"preset", "init", "width", "window", "negatives", "shared"});
  DeepWalkOptions options;
  model.read("width", options.width);
  model.read("window", options.window);
  model.read("negatives", options.negatives);
  model.read("shared", options.shared);
  return [options](const Schema&) { return deepwalk(options); };
}

ModelFor read_graph_sage(const Section& model) {
  model.allow({"preset", "init", "loss", "classes", "width", "dropout"});
  GraphSageOptions options{.classes = read_classes(model, model.required<std::size_t>("classes")),
                           .loss = read_loss(model, "cross_entropy")};
  model.read("width", options.width);
  model.read("dropout", options.dropout);
  return [options](const Schema& schema) { return graph_sage(input_shape(schema), options); };
}

}  // namespace

ModelFor read_model_keys(const Section& model) {
  if (!model.has("preset")) {
    if (model.has("classes")) model.refuse("classes", "is only for a preset");
    model.allow({"layers", "preset", "loss", "init"});
    return [layers = read_layers(model), loss = read_loss(model)](const Schema& schema) {
      return sequential(input_shape(schema), layers, loss);
    };
  }
  const std::string name(model.choice(
      "preset", {"resnet18", "resnet50", "resnet152", "sparse_linear", "click", "deepwalk", "graph_sage"}));
  if (name == "click") return read_click_model(model);
  if (model.has("layers")) model.refuse("layers", "cannot stand beside a preset");
  if (name == "deepwalk") return read_deepwalk(model);
  if (name == "graph_sage") return read_graph_sage(model);
  model.allow({"preset", "init", "loss", "classes"});
  const bool is_linear = name == "sparse_linear";
  return [=, classes = read_classes(model, is_linear ? 1 : 1000),
          loss = read_loss(model, is_linear ? "logistic" : "")](const Schema& schema) {
    return is_linear ? sparse_linear(schema, loss, classes) : preset(name, input_shape(schema), classes, loss);
  };
}

}  // namespace troupe
