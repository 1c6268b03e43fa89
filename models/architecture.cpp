#include "models/architecture.hpp"

#include <algorithm>
#include <locale>
#include <set>

#include "core/check.hpp"
#include "models/layers/common.hpp"
#include "models/onnx/layer.hpp"
#include "models/saved_json.hpp"

namespace troupe {
namespace {

/// Stands for a host's loss, without which a model can still predict.
class AbsentLoss final : public Loss {
 public:
  explicit AbsentLoss(std::string name) : name_(std::move(name)) {}

  [[nodiscard]] std::string name() const override { return name_; }
  void check(const Shape& /*output*/, const Schema& /*schema*/) const override { refuse(); }
  void compute(std::span<const float> /*outputs*/, const Batch& /*batch*/, std::span<float> /*losses*/,
               std::span<float> /*gradient*/) const override {
    refuse();
  }

 private:
  [[noreturn]] void refuse() const {
    reject("the saved model's loss \"{}\" is a host's own, so only that program can score or train it", name_);
  }

  std::string name_;
};

std::shared_ptr<const Loss> loss_of_output(const Json& output) {
  const std::string name = output.at("loss");
  const CrossEntropyOptions options{output.value("ignore_label", CrossEntropyOptions().ignore_label),
                                    output.value("class_axis", "last") == "last" ? ClassAxis::last : ClassAxis::first};
  for (const auto& loss : {cross_entropy(options), logistic(), mse()}) {
    if (loss->name() == name) return loss;
  }
  return std::make_shared<AbsentLoss>(name);
}

LayerFactory layer_of(const Json& node) {
  const std::string type = node.at("type");
  const auto size = [&](const char* key) { return node.at(key).get<std::size_t>(); };
  const auto number = [&](const char* key) { return node.at(key).get<double>(); };
  const auto is_on = [&](const char* key) { return node.at(key).get<bool>(); };
  if (type == "linear") return linear(size("out"), is_on("bias"));
  if (type == "conv2d")
    return conv2d({size("out"), size("kernel"), size("stride"), size("padding"), is_on("bias"), size("groups")});
  if (type == "max_pool2d" || type == "avg_pool2d") {
    const Pool2dOptions options{size("kernel"), size("stride"), size("padding"), is_on("ceil_mode")};
    return type == "max_pool2d" ? max_pool2d(options) : avg_pool2d(options);
  }
  if (type == "adaptive_avg_pool2d") return adaptive_avg_pool2d(size("size"));
  if (type == "local_response_norm")
    return local_response_norm({size("size"), number("alpha"), number("beta"), number("k")});
  if (type == "batch_norm") return batch_norm({number("momentum"), number("eps")});
  if (type == "dropout") return dropout(number("p"));
  if (type == "gelu") return gelu(is_on("approximate"));
  if (type == "embedding")
    return embedding(
        {size("tokens"), size("width"), node.contains("padding") ? std::optional(size("padding")) : std::nullopt});
  if (type == "position_embedding") return position_embedding(size("length"));
  if (type == "layer_norm") return layer_norm({number("eps"), is_on("bias")});
  if (type == "rms_norm") return rms_norm(number("eps"));
  if (type == "attention")
    return attention({size("heads"), is_on("causal"), is_on("bias"), number("dropout"), size("padding")});
  if (type == "packed_attention") return packed_attention({size("heads"), is_on("causal"), false, number("dropout")});
  if (type == "lstm" || type == "gru")
    return (type == "lstm" ? lstm : gru)(
        {size("width"), size("layers"), is_on("bidirectional"), is_on("last"), size("padding")});
  if (type == "mean_position") return mean_position(size("padding"));
  if (type == "onnx") return saved_onnx_layer(node.at("graph"));
  const std::map<std::string, LayerFactory> plain = {
      {"relu", relu()},       {"silu", silu()},       {"first_position", first_position()}, {"tanh", tanh()},
      {"sigmoid", sigmoid()}, {"flatten", flatten()}, {"channel_means", channel_means()}};
  require(type != "custom",
          "the saved model's layer \"{}\" is a host's own, so only a program that has it can use the model",
          node.value("name", ""));
  require(plain.contains(type), "the saved model has a layer of the type \"{}\", which this Troupe lacks", type);
  return plain.at(type);
}

/// Null for a node that is no layer.
LayerFactory saved_layer(const Json& node) {
  if (is_among(node.at("type").get<std::string>(), {"input", "sum", "concat"})) return nullptr;
  return node.contains("tied") ? tied(node["tied"], layer_of(node)) : layer_of(node);
}

Network::Value add_saved_node(Network& graph, const Json& node, const LayerFactory& layer,
                              const std::vector<Network::Value>& values) {
  if (node.at("type") == "input") return graph.input(node.at("column"), node.at("shape").get<Shape>());
  std::vector<Network::Value> taken;
  for (const Json& from : node.at("from")) taken.push_back(values.at(from));
  if (node.at("type") == "sum") return graph.sum(taken.at(0), taken.at(1));
  if (node.at("type") == "concat") return graph.concat(taken);
  const Network::Value first = taken.at(0);
  return graph.add(node.at("name"), layer, first, {taken.begin() + 1, taken.end()});
}

}  // namespace

std::string key_of_layer(const std::string& name) { return name.empty() ? "model.onnx" : "model.layers[" + name + "]"; }

void ArchitectureWriter::add_node(std::string node, const Network::Value& made) {
  node_of_[made.index] = nodes_.size();
  nodes_.push_back(std::move(node));
}

void ArchitectureWriter::add_input(const std::string& column, const Network::Value& made) {
  add_node(to_line({{"type", "input"}, {"column", column}, {"shape", made.shape}}), made);
}

void ArchitectureWriter::add_layer(const std::string& name, const Layer& layer, const LayerSpec& built,
                                   const std::string& tied_to, const std::vector<Network::Value>& inputs,
                                   const Network::Value& made) {
  Json node = {{"type", "custom"}, {"name", name}};
  for (const Network::Value& input : inputs) node["from"].push_back(node_of_.at(input.index));
  if (!tied_to.empty()) node["tied"] = tied_to;
  if (const auto* built_in = dynamic_cast<const BuiltInLayer*>(&layer)) {
    const LayerSettings settings = built_in->settings();
    node["type"] = settings.type;
    for (const auto& [key, value] : settings.keys)
      node[key] = std::visit([](const auto& each) { return Json(each); }, value);
  } else {
    node["description"] = built.description;
  }
  add_node(to_line(node), made);
}

void ArchitectureWriter::add_join(const char* type, const std::vector<Network::Value>& parts,
                                  const Network::Value& made) {
  Json node = {{"type", type}};
  for (const Network::Value& part : parts) node["from"].push_back(node_of_.at(part.index));
  add_node(to_line(node), made);
}

void ArchitectureWriter::add_output(const Network::Value& value, const OutputOptions& options,
                                    const std::optional<ClassOutputs>& classes) {
  Json output = {{"from", node_of_.at(value.index)},
                 {"loss", options.loss->name()},
                 {"target", options.target},
                 {"weight", options.weight},
                 {"auxiliary", options.auxiliary}};
  if (classes && !classes->are_last) output["class_axis"] = "first";
  if (classes && classes->ignored != ClassOutputs().ignored)
    output["ignore_label"] = static_cast<std::int64_t>(classes->ignored);
  outputs_.push_back(to_line(output));
}

std::string ArchitectureWriter::text() const {
  return fmt::format(R"({{"network":{{"nodes":[{}],"outputs":[{}]}}}})", fmt::join(nodes_, ","),
                     fmt::join(outputs_, ","));
}

ModelFactory network_from(const std::string& architecture, const Schema& schema) {
  const auto saved = unless_damaged([&] {
    auto parsed = std::make_shared<Json>(parse_json(architecture).at("network"));
    for (Json& node : parsed->at("nodes")) {
      const auto column = std::ranges::find(schema, node.value("column", ""), &Column::name);
      if (node.at("type") == "input" && column != schema.end()) node["shape"] = column->shape;
    }
    return parsed;
  });
  std::vector<LayerFactory> layers;
  unless_damaged([&] { std::ranges::transform(saved->at("nodes"), std::back_inserter(layers), saved_layer); });
  return network([saved, layers](Network& graph) {
    unless_damaged([&] {
      std::vector<Network::Value> values;
      for (const Json& node : saved->at("nodes"))
        values.push_back(add_saved_node(graph, node, layers[values.size()], values));
      for (const Json& output : saved->at("outputs")) {
        graph.output(values.at(output.at("from")),
                     {loss_of_output(output), output.at("target"), output.at("weight"), output.at("auxiliary")});
      }
    });
  });
}

std::vector<LayerFactory> layers_from(const std::string& architecture) {
  std::vector<LayerFactory> layers;
  unless_damaged([&] {
    const Json saved = parse_json(architecture);
    std::ranges::transform(saved.at("network").at("nodes"), std::back_inserter(layers), saved_layer);
  });
  std::erase(layers, nullptr);
  return layers;
}

FreeEnds free_ends(const std::string& architecture, const MixingLayers& layers) {
  if (layers.empty()) return {};
  return unless_damaged([&]() -> FreeEnds {
    const Json saved = architecture.empty() ? Json() : parse_json(architecture).value("network", Json());
    if (saved.is_null()) return {layers.front().second, layers.back().second};
    FreeEnds free{true, true};
    // For each node, whether an input or a kept layer reaches it without passing a mixing layer.
    std::vector<bool> has_input;
    std::vector<bool> has_kept;
    for (const Json& node : saved.at("nodes")) {
      bool input = node.at("type") == "input";
      bool kept = false;
      for (const Json& from : node.value("from", Json::array())) {
        input = input || has_input.at(from);
        kept = kept || has_kept.at(from);
      }
      const auto layer = std::ranges::find(layers, node.value("name", ""), &MixingLayers::value_type::first);
      // An ONNX file's tensors do not say which layer is its first or its last.
      const bool is_imported = node.at("type") == "onnx";
      const bool mixes = layer != layers.end() || is_imported;
      const bool is_fresh = !is_imported && mixes && layer->second;
      if (mixes && input && !is_fresh) free.inputs = false;
      has_input.push_back(input && !mixes);
      has_kept.push_back(mixes ? !is_fresh : kept);
    }
    for (const Json& output : saved.at("outputs")) {
      if (output.at("auxiliary") == false && has_kept.at(output.at("from"))) free.labels = false;
    }
    return free;
  });
}

std::vector<BoundedOutput> bounded_outputs(const std::string& architecture) {
  const Json saved = architecture.empty() ? Json() : parse_json(architecture).value("network", Json());
  if (saved.is_null()) return {};
  const std::set<std::string> keeps_range = {
      "flatten", "dropout", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d", "channel_means"};
  const std::set<std::string> activations = {"relu", "sigmoid", "tanh"};
  const auto source_of = [&](const Json& from) { return &saved["nodes"][from.get<std::size_t>()]; };
  std::vector<BoundedOutput> bounded;
  for (const Json& output : saved["outputs"]) {
    const Json* node = source_of(output["from"]);
    while (keeps_range.contains(node->at("type"))) node = source_of(node->at("from")[0]);
    if (activations.contains(node->at("type")))
      bounded.push_back({node->at("name"), node->at("type"), output["loss"], output["target"]});
    std::string last = node->value("last_operator", "");
    if (!last.empty()) last[0] = std::tolower(last[0], std::locale::classic());
    if (activations.contains(last) || last == "softmax")
      bounded.push_back({node->at("name"), last, output["loss"], output["target"]});
  }
  return bounded;
}

}  // namespace troupe
