#include "models/onnx/importer.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/text.hpp"

namespace troupe::onnx {
namespace {

constexpr std::int64_t oldest_opset = 7;

void find_missing(const Node& node, std::set<std::string>& missing) {
  if (operator_of(node) == nullptr) missing.insert(node.domain.empty() ? node.op : node.domain + "." + node.op);
  for (const auto& [name, attribute] : node.attributes) {
    for (const Node& inner : attribute.graph ? std::span(attribute.graph->nodes) : std::span<const Node>())
      find_missing(inner, missing);
  }
}

}  // namespace

const Operator* operator_of(const Node& node) {
  static const Operators all = [] {
    Operators known;
    for (Operators some : {elementwise_operators(), shape_operators(), indexing_operators(), image_operators(),
                           normalizing_operators(), sequence_operators()})
      known.merge(some);
    return known;
  }();
  const auto found = all.find(node.op);
  return found == all.end() || !node.domain.empty() ? nullptr : &found->second;
}

void check_operators(const File& file) {
  const std::vector<bool> needed = file.graph.needed_nodes();
  std::set<std::string> missing;
  for (std::size_t i = 0; i < needed.size(); ++i) {
    if (needed[i]) find_missing(file.graph.nodes[i], missing);
  }
  require(missing.empty(), "it needs {} that Troupe lacks: {}", counted(missing.size(), "operator"),
          fmt::join(missing, ", "));
  const std::int64_t opset = file.opsets.at("");
  require(opset >= oldest_opset, "it has opset {}, and Troupe reads {} and later", opset, oldest_opset);
}

Call::Call(Importer& of_importer, const Node& of_node, std::vector<std::optional<Value>> of_inputs)
    : importer(of_importer),
      b(importer.builder()),
      node(of_node),
      opset(importer.opset()),
      inputs(std::move(of_inputs)) {}

const Value& Call::operator[](std::size_t input) const {
  require(has(input), "it lacks its input {}", input);
  return *inputs[input];
}

Values Call::all() const {
  Values values;
  for (std::size_t i = 0; i < inputs.size(); ++i) values.push_back((*this)[i]);
  return values;
}

const Attribute* Call::find(const std::string& name, Attribute::Type type) {
  asked_.insert(name);
  const auto found = node.attributes.find(name);
  if (found == node.attributes.end()) return nullptr;
  require(found->second.type == type, "its attribute {} has the wrong type", name);
  for (const std::int64_t number : found->second.integers)
    require(name.starts_with("value") || name == "ends" ||
                (number > -(std::int64_t{1} << 61U) && number < std::int64_t{1} << 61U),
            "its attribute {} is out of range", name);
  return &found->second;
}

std::int64_t Call::integer(const std::string& name, std::int64_t fallback) {
  const Attribute* found = find(name, Attribute::Type::integer);
  return found == nullptr ? fallback : found->integers[0];
}

float Call::real(const std::string& name, float fallback) {
  const Attribute* found = find(name, Attribute::Type::real);
  return found == nullptr ? fallback : found->reals[0];
}

std::string Call::text(const std::string& name, const std::string& fallback) {
  const Attribute* found = find(name, Attribute::Type::text);
  return found == nullptr ? fallback : found->texts[0];
}

std::optional<Integers> Call::integers(const std::string& name, std::size_t input) {
  if (const Attribute* found = find(name, Attribute::Type::integers)) return found->integers;
  return has(input) ? std::optional((*this)[input].read_integers()) : std::nullopt;
}

void Call::expect(const std::string& name, std::int64_t only) {
  require(integer(name, only) == only, "its attribute {} is not supported", name);
}

void Call::check_attributes() const {
  // These are about types that Troupe does not compute in, or about a runtime's own random numbers.
  static const std::set<std::string> harmless = {"round_mode", "saturate", "seed", "stash_type"};
  for (const auto& [name, attribute] : node.attributes)
    require(asked_.contains(name) || harmless.contains(name), "its attribute {} is not supported", name);
}

WeightLayout::WeightLayout(const Graph& graph) {
  std::map<std::string, const StoredTensor*> stored;
  for (const StoredTensor& tensor : graph.initializers) stored[tensor.name] = &tensor;
  std::set<std::string> taken;
  for (const Node& node : graph.nodes) {
    const std::string& mean = node.input(3);
    const std::string& variance = node.input(4);
    if (node.op != "BatchNormalization" || !stored.contains(mean) || !stored.contains(variance) || mean == variance ||
        stored[mean]->shape != stored[variance]->shape || stored[mean]->is_trained || stored[variance]->is_trained ||
        taken.contains(mean) || taken.contains(variance))
      continue;
    variances[mean] = variance;
    taken.insert({mean, variance});
  }
  std::size_t offset = 0;
  const auto add = [&](Tensor tensor) {
    require(places.try_emplace(tensor.name, tensors.size(), offset).second, "it has two tensors named \"{}\"",
            tensor.name);
    offset += element_count(tensor.shape);
    tensors.push_back(std::move(tensor));
  };
  for (const StoredTensor& tensor : graph.initializers) {
    require(is_real(tensor.type) && tensor.size() > 0, "the file is damaged: \"{}\" cannot be a weight", tensor.name);
    const auto variance = variances.find(tensor.name);
    if (variance == variances.end() && taken.contains(tensor.name)) continue;
    add({tensor.name, tensor.shape, tensor.is_trained});
    if (variance == variances.end()) continue;
    add({variance->second, tensor.shape, false});
    const std::size_t leaf = tensor.name.rfind("running_mean");
    add({(leaf == std::string::npos ? tensor.name + "." : tensor.name.substr(0, leaf)) + "num_batches_tracked",
         {},
         false});
  }
}

Importer::Importer(const File& file, const WeightLayout& layout, graph::Graph& graph, ImportOptions options)
    : file_(file), layout_(layout), options_(std::move(options)), builder_(graph) {
  if (options_.tensors.empty()) options_.tensors = layout.tensors;
}

Value Importer::convert(const Values& inputs) {
  const Graph& graph = file_.graph;
  for (std::size_t i = 0; i < inputs.size(); ++i) values_[graph.inputs.at(i).name] = inputs[i];
  for (const StoredTensor& tensor : graph.initializers) {
    const auto [number, offset] = layout_.places.at(tensor.name);
    values_[tensor.name] = Value::whole(
        builder_.graph().parameter(tensor.shape, options_.weights + offset, options_.tensors[number].trained),
        tensor.shape);
  }
  const std::vector<bool> needed = graph.needed_nodes();
  for (std::size_t i = 0; i < needed.size(); ++i) {
    if (needed[i]) convert_node(graph.nodes[i]);
  }
  return value(graph.outputs[0].name);
}

Values Importer::convert_subgraph(const Graph& graph) {
  for (const Node& node : graph.nodes) convert_node(node);
  Values outputs;
  for (const Port& output : graph.outputs) outputs.push_back(value(output.name));
  return outputs;
}

void Importer::convert_node(const Node& node) {
  try {
    Call call = call_of(node);
    std::optional<Value> given = options_.intervene ? options_.intervene(call) : std::nullopt;
    inputs_[&node] = call.inputs;
    if (!given) given = fuse_pieces(call);
    const Results results = given ? Results(*given) : operator_of(node)->convert(call);
    if (!given) call.check_attributes();
    for (std::size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
      if (!node.outputs[i].empty()) values_[node.outputs[i]] = results[i];
    }
    if (!node.outputs[0].empty()) producers_[node.outputs[0]] = &node;
  } catch (const InputError& error) {
    reject("the {} node \"{}\": {}", node.op, node.name.empty() ? node.outputs[0] : node.name, error.what());
  }
}

Value Importer::value(const std::string& name) const {
  const auto found = values_.find(name);
  require(found != values_.end(), "\"{}\" is an optional output of its node, which is not supported", name);
  return found->second;
}

const Node* Importer::producer(const std::string& name) const {
  const auto found = producers_.find(name);
  return found == producers_.end() ? nullptr : found->second;
}

Call Importer::call_of(const Node& node) {
  if (inputs_.contains(&node)) return {*this, node, inputs_[&node]};
  std::vector<std::optional<Value>> inputs;
  for (const std::string& name : node.inputs)
    inputs.push_back(name.empty() ? std::nullopt : std::optional(value(name)));
  return {*this, node, std::move(inputs)};
}

// PyTorch leaves out training_mode in an attention, so only an explicit "false" turns a dropout off.
op::Dropout Importer::dropout_of(Call& call) {
  const double ratio = call.has(1) ? call[1].read_one() : call.real("ratio", 0.5F);
  require(ratio >= 0 && ratio < 1, "its ratio must be at least 0 and below 1");
  if (!options_.training || ratio == 0 || (call.has(2) && call[2].read_one() == 0)) return {};
  const std::size_t number = dropouts_.try_emplace(&call.node, dropouts_.size()).first->second;
  return {ratio, "", ((options_.key + 1) << 32U) + number};
}

std::optional<Importer::RunningStatistics> Importer::running_statistics(const Call& call, BatchNormOptions options) {
  const auto variance = layout_.variances.find(call.node.input(3));
  if (variance == layout_.variances.end() || variance->second != call.node.input(4)) return std::nullopt;
  const std::size_t channels = call[3].size();
  const std::size_t running = layout_.places.at(variance->first).second;
  const std::size_t sums = std::exchange(statistics_, statistics_ + (2 * channels) + 1);
  // As in a built-in network, a frozen one keeps to its running statistics.
  const auto is_frozen = [&](const std::string& name) {
    const auto place = layout_.places.find(name);
    return place != layout_.places.end() && layout_.tensors[place->second.first].trained &&
           !options_.tensors[place->second.first].trained;
  };
  const bool trains = options_.training && !is_frozen(call.node.input(1)) && !is_frozen(call.node.input(2));
  norms_.push_back({channels, options.momentum, running, sums, call[0].size() == channels});
  return RunningStatistics{{options, trains, options_.statistics + sums},
                           builder_.graph().parameter({(2 * channels) + 1}, options_.weights + running, false)};
}

}  // namespace troupe::onnx
