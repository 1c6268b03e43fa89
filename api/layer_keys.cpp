#include <algorithm>

#include "api/job_keys.hpp"
#include "core/check.hpp"
#include "core/text.hpp"
#include "models/onnx/layer.hpp"
#include "troupe/network.hpp"
#include "troupe/sequences.hpp"

namespace troupe {
namespace {

void allow_layer_keys(const JobSection& layer, JobSection::Names own) {
  own.insert(own.end(), {"type", "name", "from", "tied"});
  layer.allow(own);
}

LayerFactory read_window_layer(const JobSection& layer, std::string_view type) {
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

LayerFactory read_norm(const JobSection& layer, std::string_view type) {
  if (type == "batch_norm") {
    allow_layer_keys(layer, {"momentum", "eps"});
    BatchNormOptions options;
    layer.read("momentum", options.momentum);
    layer.read("eps", options.eps);
    return batch_norm(options);
  }
  if (type != "local_response_norm") {
    allow_layer_keys(layer, type == "rms_norm" ? JobSection::Names{"eps"} : JobSection::Names{"eps", "bias"});
    LayerNormOptions options;
    layer.read("eps", options.eps);
    layer.read("bias", options.bias);
    return type == "rms_norm" ? rms_norm(options.eps) : layer_norm(options);
  }
  allow_layer_keys(layer, {"size", "alpha", "beta", "k"});
  LocalResponseNormOptions options;
  layer.read("size", options.size);
  layer.read("alpha", options.alpha);
  layer.read("beta", options.beta);
  layer.read("k", options.k);
  return local_response_norm(options);
}

/// Null for a type that is not for sequences.
LayerFactory read_sequence_layer(const JobSection& layer, std::string_view type) {
  if (type == "embedding") {
    allow_layer_keys(layer, {"tokens", "width", "padding"});
    EmbeddingOptions options{layer.required<std::size_t>("tokens"), layer.required<std::size_t>("width")};
    layer.read("padding", options.padding);
    return embedding(options);
  }
  if (type == "attention") {
    allow_layer_keys(layer, {"heads", "causal", "bias", "dropout", "padding"});
    AttentionOptions options{layer.required<std::size_t>("heads")};
    layer.read("causal", options.causal);
    layer.read("bias", options.bias);
    layer.read("dropout", options.dropout);
    layer.read("padding", options.padding);
    return attention(options);
  }
  if (type == "lstm" || type == "gru") {
    allow_layer_keys(layer, {"width", "layers", "bidirectional", "last", "padding"});
    RecurrentOptions options{layer.required<std::size_t>("width")};
    layer.read("layers", options.layers);
    layer.read("bidirectional", options.bidirectional);
    layer.read("last", options.last);
    layer.read("padding", options.padding);
    return type == "lstm" ? lstm(options) : gru(options);
  }
  if (type != "position_embedding" && type != "mean_position") return nullptr;
  const char* key = type == "mean_position" ? "padding" : "length";
  allow_layer_keys(layer, {key});
  std::size_t number = 0;
  layer.read(key, number);
  return type == "mean_position" ? mean_position(number) : position_embedding(number);
}

/// Null for a sum, a concatenation or an input.
LayerFactory read_layer(const JobSection& layer, std::string_view type) {
  if (type.ends_with("2d")) return read_window_layer(layer, type);
  if (type.ends_with("_norm")) return read_norm(layer, type);
  if (LayerFactory own = read_sequence_layer(layer, type)) return own;
  if (type == "gelu") {
    allow_layer_keys(layer, {"approximate"});
    bool approximate = false;
    layer.read("approximate", approximate);
    return gelu(approximate);
  }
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
  if (type == "silu") return silu();
  if (type == "first_position") return first_position();
  if (type == "tanh") return tanh();
  if (type == "sigmoid") return sigmoid();
  return type == "flatten" ? flatten() : nullptr;
}

std::vector<std::size_t> read_sources(const JobSection& layer, std::string_view type,
                                      const std::vector<std::string>& names, const std::string& last) {
  std::vector from = {last};
  layer.has_list("from") ? layer.read("from", from) : layer.read("from", from[0]);
  const bool joins = type == "sum" || type == "concat";
  const bool takes_several = type == "attention" || type == "lstm" || type == "gru" || type == "mean_position";
  if (joins ? from.size() < 2 : from.empty() || (from.size() > 1 && !takes_several))
    layer.refuse("from", joins ? "must list at least two names" : "must be one name");
  if (takes_several && layer.has("padding") && from.size() == 1)
    layer.refuse("padding", R"(needs `from` to name the tokens or a mask too, as in from = ["x", "input"])");
  std::vector<std::size_t> sources;
  for (const std::string& name : from) {
    sources.push_back(static_cast<std::size_t>(std::ranges::find(names, name) - names.begin()));
    if (sources.back() == names.size())
      layer.refuse("from", fmt::format(R"(must name "{}" or earlier layers, but has "{}")", names[0], name));
  }
  return sources;
}

/// Adds a job's layers to a network. A column becomes an input when something first takes it.
class LayerList {
 public:
  LayerList(Network& graph, const Schema& schema) : graph_(graph), schema_(schema) {}

  Network::Value column(const std::string& name) {
    if (!columns_.contains(name)) columns_[name] = graph_.input(name, shape_of_column(schema_, name));
    return columns_[name];
  }

  Network::Value add(const LayerKeys& keys, const std::vector<Network::Value>& taken) {
    if (keys.kind == LayerKeys::Kind::input) return column(keys.name);
    if (keys.layer) return graph_.add(keys.name, keys.layer, taken[0], {taken.begin() + 1, taken.end()});
    try {
      if (keys.kind == LayerKeys::Kind::concat) return graph_.concat(taken);
      Network::Value sum = taken[0];
      for (std::size_t i = 1; i < taken.size(); ++i) sum = graph_.sum(sum, taken[i]);
      return sum;
    } catch (const InputError& error) {
      reject("model.layers[{}]: {}", keys.name, error.what());
    }
  }

 private:
  Network& graph_;
  const Schema& schema_;
  std::map<std::string, Network::Value> columns_;
};

}  // namespace

std::vector<LayerKeys> read_layer_keys(const JobSection& model) {
  using Kind = LayerKeys::Kind;
  const bool follows_onnx = model.has("onnx");
  std::vector<LayerKeys> layers;
  std::vector<std::string> names = {follows_onnx ? "onnx" : "input"};
  std::string last = names[0];
  for (const JobSection& layer : model.sections("layers")) {
    if (!layer.has("type"))
      allow_layer_keys(layer, {"out", "bias", "kernel", "stride", "padding", "momentum", "eps", "p"});
    const std::string_view type = layer.choice("type", {"linear",
                                                        "conv2d",
                                                        "max_pool2d",
                                                        "avg_pool2d",
                                                        "adaptive_avg_pool2d",
                                                        "batch_norm",
                                                        "local_response_norm",
                                                        "dropout",
                                                        "relu",
                                                        "tanh",
                                                        "sigmoid",
                                                        "flatten",
                                                        "sum",
                                                        "concat",
                                                        "gelu",
                                                        "silu",
                                                        "layer_norm",
                                                        "rms_norm",
                                                        "embedding",
                                                        "position_embedding",
                                                        "attention",
                                                        "lstm",
                                                        "gru",
                                                        "mean_position",
                                                        "first_position",
                                                        "input"});
    LayerKeys keys{(follows_onnx ? "head." : "") + std::to_string(layers.size()), Kind::layer, read_layer(layer, type)};
    if (!keys.layer) keys.kind = type == "sum" ? Kind::sum : Kind::concat;
    if (layer.has("tied") && !keys.layer) layer.refuse("tied", "is only for a layer with tensors");
    if (layer.has("tied")) keys.layer = tied(layer.required<std::string>("tied"), keys.layer);
    layer.read("name", keys.name);
    if (keys.name.empty() || std::ranges::count(names, keys.name) > 0)
      layer.refuse("name", "must not be empty, or in use");
    if (type == "input") {
      layer.allow({"type", "name"});
      keys = {layer.required<std::string>("name"), Kind::input};
    } else {
      keys.from = read_sources(layer, type, names, last);
      last = keys.name;
    }
    names.push_back(keys.name);
    layers.push_back(std::move(keys));
  }
  if (layers.empty() && !follows_onnx)
    model.refuse("layers", "must list at least one layer, unless there is a preset or an ONNX file");
  for (std::size_t value = follows_onnx ? 0 : 1; value < names.size(); ++value) {
    if (names[value] != last &&
        std::ranges::none_of(layers, [&](const LayerKeys& each) { return std::ranges::count(each.from, value) > 0; }))
      model.refuse("layers", "has the layer \"" + names[value] + "\", which no other takes");
  }
  return layers;
}

Shape shape_of_column(const Schema& schema, const std::string& name) {
  const auto column = std::ranges::find(schema, name, &Column::name);
  require(column != schema.end() && column->type != ColumnType::keys,
          "the model needs a dense column \"{}\", but the data has {}{}", name, to_text(schema),
          column != schema.end() ? "; for LIBSVM, set data.features" : "");
  return column->shape;
}

ModelFactory network_of(std::vector<LayerKeys> layers, Schema schema, std::shared_ptr<const Loss> loss,
                        LayerFactory onnx) {
  const bool takes_input =
      std::ranges::any_of(layers, [](const LayerKeys& each) { return std::ranges::count(each.from, 0) > 0; });
  if (takes_input && !onnx) shape_of_column(schema);
  return network([=, layers = std::move(layers), schema = std::move(schema), loss = std::move(loss),
                  onnx = std::move(onnx)](Network& graph) {
    LayerList list(graph, schema);
    std::vector<Network::Value> values;
    if (onnx) {
      for (const Column& column : onnx_columns(onnx, schema)) values.push_back(list.column(column.name));
      values = {graph.add("", onnx, values[0], {values.begin() + 1, values.end()})};
    } else {
      values = {takes_input ? list.column("input") : Network::Value()};
    }
    for (const LayerKeys& keys : layers) {
      std::vector<Network::Value> taken;
      std::ranges::transform(keys.from, std::back_inserter(taken), [&](std::size_t index) { return values[index]; });
      values.push_back(list.add(keys, taken));
    }
    graph.output(values.back(), {loss});
  });
}

}  // namespace troupe
