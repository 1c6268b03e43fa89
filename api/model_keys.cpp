#include <algorithm>

#include "api/job_keys.hpp"
#include "api/size_keys.hpp"
#include "core/check.hpp"
#include "core/text.hpp"
#include "models/sparse/sizes.hpp"
#include "troupe/network.hpp"
#include "troupe/onnx.hpp"
#include "troupe/sequences.hpp"
#include "troupe/sparse_models.hpp"

namespace troupe {
namespace {

using ModelFor = std::function<ModelFactory(const Schema&)>;

void allow_model_keys(const JobSection& model, JobSection::Names own) {
  if (std::ranges::count(own, "loss") > 0) own.insert(own.end(), {"ignore_label", "class_axis"});
  own.insert(own.end(), {"preset", "init", "fresh", "frozen"});
  model.allow(own);
}

std::vector<LayerFactory> read_chain(const JobSection& model) {
  std::vector<LayerFactory> chain;
  for (const LayerKeys& keys : read_layer_keys(model)) {
    if (keys.from != std::vector{chain.size()} || keys.name != std::to_string(chain.size()))
      model.refuse("layers", "must be one chain, without names, in this preset");
    chain.push_back(keys.layer);
  }
  return chain;
}

std::shared_ptr<const Loss> read_loss(const JobSection& model, std::string_view fallback = "") {
  const std::string_view loss = model.choice("loss", {"cross_entropy", "logistic", "mse"}, fallback);
  for (const char* key : {"ignore_label", "class_axis"}) {
    if (loss != "cross_entropy" && model.has(key)) model.refuse(key, "is only for the loss cross_entropy");
  }
  CrossEntropyOptions options;
  model.read("ignore_label", options.ignore_label);
  if (model.has("class_axis"))
    options.class_axis = model.choice("class_axis", {"first", "last"}) == "first" ? ClassAxis::first : ClassAxis::last;
  if (loss == "cross_entropy") return cross_entropy(options);
  return loss == "logistic" ? logistic() : mse();
}

std::size_t read_classes(const JobSection& model, std::size_t classes, std::size_t most = most_classes) {
  read_size(model, "classes", classes, 1, most);
  return classes;
}

ModelFor read_sparse_linear(const JobSection& model) {
  allow_model_keys(model, {"loss", "classes", "shared_slots", "dense"});
  SparseLinearOptions options;
  model.read("shared_slots", options.shared_slots);
  model.read("dense", options.dense);
  return [options, classes = read_classes(model, 1, largest_width), loss = read_loss(model, "logistic")](
             const Schema& schema) { return sparse_linear(schema, loss, classes, options); };
}

ModelFor read_click_model(const JobSection& model) {
  allow_model_keys(model, {"loss", "width", "initial_range", "layers", "shared_slots"});
  ClickModelOptions options{.loss = read_loss(model, "logistic")};
  double range = options.initial_range;
  read_size(model, "width", options.width, 1, largest_width);
  model.read("initial_range", range);
  model.read("shared_slots", options.shared_slots);
  options.initial_range = static_cast<float>(range);
  if (model.has("layers")) options.layers = read_chain(model);
  return [options](const Schema& schema) { return click_model(schema, options); };
}

ModelFor read_deepwalk(const JobSection& model) {
  allow_model_keys(model, {"width", "window", "negatives", "shared"});
  DeepWalkOptions options;
  read_size(model, "width", options.width, 1, largest_width);
  model.read("window", options.window);
  model.read("negatives", options.negatives);
  model.read("shared", options.shared);
  return [options](const Schema&) { return deepwalk(options); };
}

ModelFor read_graph_sage(const JobSection& model) {
  allow_model_keys(model, {"loss", "classes", "width", "dropout"});
  GraphSageOptions options{.classes = read_classes(model, model.required<std::size_t>("classes")),
                           .loss = read_loss(model, "cross_entropy")};
  read_size(model, "width", options.width, 1, largest_width);
  model.read("dropout", options.dropout);
  return [options](const Schema& schema) { return graph_sage(shape_of_column(schema), options); };
}

ModelFor read_gpt(const JobSection& model) {
  allow_model_keys(model, {"loss", "tokens", "depth", "heads", "width", "bias", "dropout"});
  GptOptions options;
  read_size(model, "tokens", options.tokens, 0, most_classes);
  read_size(model, "depth", options.depth, 1, 1024);
  read_size(model, "heads", options.heads, 1, largest_width);
  read_size(model, "width", options.width, 1, largest_width);
  model.read("bias", options.bias);
  model.read("dropout", options.dropout);
  if (options.width % options.heads != 0) model.refuse("heads", "must divide model.width");
  return [options, loss = read_loss(model, "cross_entropy")](const Schema& schema) {
    const Shape input = shape_of_column(schema);
    require(input.size() == 1, "gpt: it needs samples that are one row of tokens, not {}", to_text(input));
    GptOptions own = options;
    own.context = input[0];
    if (own.tokens == 0) own.tokens = std::ranges::find(schema, "input", &Column::name)->classes;
    require(own.tokens > 0, "model.tokens must say how many different tokens there are, unless the data is text");
    return gpt(own, loss);
  };
}

ModelFor read_onnx(const JobSection& model) {
  if (model.has("preset")) model.refuse("preset", "cannot stand beside an ONNX file");
  allow_model_keys(model, {"onnx", "as_exported", "trained", "layers", "loss"});
  OnnxOptions options;
  model.read("as_exported", options.as_exported);
  model.read("trained", options.trained);
  return [options, file = model.required<std::string>("onnx"), layers = read_layer_keys(model),
          loss = read_loss(model)](const Schema& schema) {
    return network_of(layers, schema, loss, onnx_layer(file, options));
  };
}

ModelFor read_unfrozen(const JobSection& model, const JobSection& data) {
  if (model.has("onnx")) return read_onnx(model);
  if (!model.has("preset")) {
    if (model.has("classes")) model.refuse("classes", "is only for a preset");
    allow_model_keys(model, {"layers", "onnx", "loss"});
    return [layers = read_layer_keys(model), loss = read_loss(model)](const Schema& schema) {
      return network_of(layers, schema, loss);
    };
  }
  const std::string name(
      model.choice("preset", {"cifar10", "alexnet", "vgg16", "googlenet", "resnet18", "resnet50", "resnet152", "gpt",
                              "sparse_linear", "click", "deepwalk", "graph_sage", "ranking_perceptron"}));
  if (name == "click") return read_click_model(model);
  if (model.has("layers")) model.refuse("layers", "cannot stand beside a preset");
  if (name == "sparse_linear") return read_sparse_linear(model);
  if (name == "gpt") return read_gpt(model);
  if (name == "deepwalk") return read_deepwalk(model);
  if (name == "graph_sage") return read_graph_sage(model);
  if (name == "ranking_perceptron") {
    allow_model_keys(model, {});
    return [features = data.required<std::size_t>("features")](const Schema&) { return ranking_perceptron(features); };
  }
  allow_model_keys(model, {"loss", "classes"});
  return [name, classes = read_classes(model, name == "cifar10" ? 10 : 1000), loss = read_loss(model, "cross_entropy")](
             const Schema& schema) { return preset(name, shape_of_column(schema), classes, loss); };
}

}  // namespace

ModelFor read_model_keys(const JobSection& model, const JobSection& data) {
  ModelFor unfrozen = read_unfrozen(model, data);
  if (!model.has("frozen")) return unfrozen;
  return [unfrozen, patterns = model.required<std::vector<std::string>>("frozen")](const Schema& schema) {
    return frozen(unfrozen(schema), patterns);
  };
}

}  // namespace troupe
