#include <algorithm>

#include "api/job_keys.hpp"
#include "api/size_keys.hpp"
#include "core/check.hpp"
#include "core/text.hpp"
#include "models/sparse/sizes.hpp"
#include "troupe/network.hpp"
#include "troupe/sparse_models.hpp"

namespace troupe {
namespace {

using ModelFor = std::function<ModelFactory(const Schema&)>;

void allow_model_keys(const Section& model, Section::Names own) {
  own.insert(own.end(), {"preset", "init", "fresh", "frozen"});
  model.allow(own);
}

std::vector<LayerFactory> read_chain(const Section& model) {
  std::vector<LayerFactory> chain;
  for (const LayerKeys& keys : read_layer_keys(model)) {
    if (keys.from != std::vector{chain.size()} || keys.name != std::to_string(chain.size()))
      model.refuse("layers", "must be one chain, without names, in this preset");
    chain.push_back(keys.layer);
  }
  return chain;
}

std::shared_ptr<const Loss> read_loss(const Section& model, std::string_view fallback = "") {
  const std::string_view loss = model.choice("loss", {"cross_entropy", "logistic", "mse"}, fallback);
  if (loss == "cross_entropy") return cross_entropy();
  return loss == "logistic" ? logistic() : mse();
}

std::size_t read_classes(const Section& model, std::size_t classes, std::size_t most = most_classes) {
  read_size(model, "classes", classes, 1, most);
  return classes;
}

Shape input_shape(const Schema& schema) {
  const auto input = std::ranges::find(schema, "input", &Column::name);
  require(input != schema.end() && input->type == ColumnType::dense,
          "the model needs a dense column \"input\", but the data has {}; for LIBSVM, set data.features",
          to_text(schema));
  return input->shape;
}

ModelFor read_sparse_linear(const Section& model) {
  allow_model_keys(model, {"loss", "classes", "shared_slots", "dense"});
  SparseLinearOptions options;
  model.read("shared_slots", options.shared_slots);
  model.read("dense", options.dense);
  return [options, classes = read_classes(model, 1, largest_width), loss = read_loss(model, "logistic")](
             const Schema& schema) { return sparse_linear(schema, loss, classes, options); };
}

ModelFor read_click_model(const Section& model) {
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

ModelFor read_deepwalk(const Section& model) {
  allow_model_keys(model, {"width", "window", "negatives", "shared"});
  DeepWalkOptions options;
  read_size(model, "width", options.width, 1, largest_width);
  model.read("window", options.window);
  model.read("negatives", options.negatives);
  model.read("shared", options.shared);
  return [options](const Schema&) { return deepwalk(options); };
}

ModelFor read_graph_sage(const Section& model) {
  allow_model_keys(model, {"loss", "classes", "width", "dropout"});
  GraphSageOptions options{.classes = read_classes(model, model.required<std::size_t>("classes")),
                           .loss = read_loss(model, "cross_entropy")};
  read_size(model, "width", options.width, 1, largest_width);
  model.read("dropout", options.dropout);
  return [options](const Schema& schema) { return graph_sage(input_shape(schema), options); };
}

ModelFor read_unfrozen(const Section& model, const Section& data) {
  if (!model.has("preset")) {
    if (model.has("classes")) model.refuse("classes", "is only for a preset");
    allow_model_keys(model, {"layers", "loss"});
    return [layers = read_layer_keys(model), loss = read_loss(model)](const Schema& schema) {
      return network_of(layers, input_shape(schema), loss);
    };
  }
  const std::string name(
      model.choice("preset", {"cifar10", "alexnet", "vgg16", "googlenet", "resnet18", "resnet50", "resnet152",
                              "sparse_linear", "click", "deepwalk", "graph_sage", "ranking_perceptron"}));
  if (name == "click") return read_click_model(model);
  if (model.has("layers")) model.refuse("layers", "cannot stand beside a preset");
  if (name == "sparse_linear") return read_sparse_linear(model);
  if (name == "deepwalk") return read_deepwalk(model);
  if (name == "graph_sage") return read_graph_sage(model);
  if (name == "ranking_perceptron") {
    allow_model_keys(model, {});
    return [features = data.required<std::size_t>("features")](const Schema&) { return ranking_perceptron(features); };
  }
  allow_model_keys(model, {"loss", "classes"});
  return [name, classes = read_classes(model, name == "cifar10" ? 10 : 1000), loss = read_loss(model, "cross_entropy")](
             const Schema& schema) { return preset(name, input_shape(schema), classes, loss); };
}

}  // namespace

ModelFor read_model_keys(const Section& model, const Section& data) {
  ModelFor unfrozen = read_unfrozen(model, data);
  if (!model.has("frozen")) return unfrozen;
  return [unfrozen, patterns = model.required<std::vector<std::string>>("frozen")](const Schema& schema) {
    return frozen(unfrozen(schema), patterns);
  };
}

}  // namespace troupe
