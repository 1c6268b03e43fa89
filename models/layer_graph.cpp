#include "models/layer_graph.hpp"

#include <algorithm>
#include <ranges>

#include "core/check.hpp"
#include "core/memory.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"
#include "models/onnx/layer.hpp"
#include "models/targets.hpp"

namespace troupe {

LayerGraph::LayerGraph(const Shape& shape, std::shared_ptr<const Loss> loss) : LayerGraph() {
  loss_ = std::move(loss);
  LayerGraph::input("input", shape);
}

LayerGraph::Value LayerGraph::input(const std::string& column, const Shape& shape) {
  require(element_count(shape) > 0, "the model's input shape {} is empty", to_text(shape));
  inputs_.push_back({column, ColumnType::dense, shape});
  if (inputs_.size() == 1) activations_ = element_count(shape);
  Value made = inputs_.size() == 1 ? input() : add_stage({Stage::Kind::input, column}, {.output = shape}, {});
  architecture_.add_input(column, made);
  return made;
}

LayerGraph::Value LayerGraph::add(const std::string& name, const LayerFactory& make_layer, Value input,
                                  std::vector<Value> others) {
  try {
    std::unique_ptr<Layer> layer = make_layer ? make_layer() : nullptr;
    std::string earlier;
    if (auto* tied = dynamic_cast<TiedLayer*>(layer.get())) {
      earlier = tied->earlier;
      layer = std::exchange(tied->layer, nullptr);
    }
    require(layer != nullptr, "there is no layer");
    auto* built_in = dynamic_cast<BuiltInLayer*>(layer.get());
    require(built_in != nullptr || others.empty(), "a host's own layer takes one input");
    std::vector<Shape> shapes;
    std::ranges::transform(others, std::back_inserter(shapes), &Value::shape);
    LayerSpec built = built_in != nullptr ? built_in->build_for(input.shape, shapes) : layer->build(input.shape);
    const Range shared = earlier.empty() ? Range() : tie(earlier, *layer, built).weights;
    require(element_count(built.output) > 0, "its output shape {} is empty", to_text(built.output));
    const std::size_t weights = total_size(built.tensors);
    require_memory(fmt::format("its {} and output of {}", counted(weights, "weight"), to_text(built.output)),
                   static_cast<double>(sizeof(float) * (weights + element_count(built.output))));
    spec_.settings[fmt::format("layers[{}]", name)] = fmt::format("{} -> {}", built.description, to_text(built.output));
    if (const auto usual = built_in != nullptr ? built_in->tunable() : std::nullopt)
      tunables_[fmt::format("model.layers[{}].p", name)] = *usual;
    others.insert(others.begin(), input);
    std::vector<std::size_t> sources;
    sources.reserve(others.size());
    for (const Value& each : others) sources.push_back(in_layout(each, built.layout).index);
    Value made = add_stage({Stage::Kind::layer, name, std::move(sources), std::move(layer), element_count(input.shape)},
                           built, input.layout);
    Stage& stage = stages_.back();
    stage.is_tied = !earlier.empty();
    if (stage.is_tied) stage.weights = shared;
    if (const OnnxLayer* imported = import_at(made.index)) note_import(*imported, stage);
    architecture_.add_layer(name, *stage.layer, built, earlier, others, made);
    return made;
  } catch (const InputError& error) {
    reject("{}: {}", key_of_layer(name), error.what());
  }
}

const LayerGraph::Stage& LayerGraph::tie(const std::string& earlier, const Layer& layer, LayerSpec& built) const {
  const auto owner =
      std::ranges::find_if(stages_, [&](const Stage& each) { return each.layer && each.name == earlier; });
  require(owner != stages_.end() && owner->tensors.size() > 0,
          "it is tied to \"{}\", which is no earlier layer with tensors", earlier);
  require(dynamic_cast<const BuiltInLayer*>(&layer) != nullptr &&
              dynamic_cast<const BuiltInLayer*>(owner->layer.get()) != nullptr && built.statistics == 0,
          "only built-in layers without a batch norm can be tied");
  const auto shapes_of = [](std::span<const Tensor> tensors) {
    std::string text;
    for (const Tensor& tensor : tensors) text += (text.empty() ? "" : " and ") + to_text(tensor.shape);
    return text;
  };
  const std::string own = shapes_of(std::exchange(built.tensors, {}));
  const std::string shared = shapes_of(owner->tensors.of(std::span(spec_.tensors)));
  require(own == shared, "it needs tensors of {}, but is tied to \"{}\", which has {}", own, earlier, shared);
  built.description += " tied=" + earlier;
  return *owner;
}

const OnnxLayer* LayerGraph::import_at(std::size_t value) const {
  return value == 0 ? nullptr : dynamic_cast<const OnnxLayer*>(stages_[value - 1].layer.get());
}

std::vector<const OnnxLayer*> LayerGraph::imported_layers() const {
  std::vector<const OnnxLayer*> layers;
  for (std::size_t value = 1; value <= stages_.size(); ++value) {
    if (const OnnxLayer* layer = import_at(value)) layers.push_back(layer);
  }
  return layers;
}

void LayerGraph::check_imports() const {
  for (const Stage& stage : stages_) {
    const auto* layer = dynamic_cast<const OnnxLayer*>(stage.layer.get());
    if (layer != nullptr && !stage.is_frozen) layer->require_no_doubts();
  }
}

bool LayerGraph::ends_in_an_import() const { return heads_.size() == 1 && import_at(heads_[0].value()) != nullptr; }

void LayerGraph::note_import(const OnnxLayer& layer, const Stage& stage) {
  activations_ += layer.activations();
  std::ranges::copy(layer.remarks(), std::back_inserter(spec_.remarks));
  for (std::size_t i = 0; i < stage.sources.size(); ++i) {
    const std::size_t source = stage.sources[i];
    if (layer.takes_integers(i) && (source == 0 || stages_[source - 1].kind == Stage::Kind::input))
      whole_inputs_.push_back(source == 0 ? inputs_[0].name : stages_[source - 1].name);
  }
}

LayerGraph::Value LayerGraph::sum(const Value& left, Value right) {
  require(left.shape == right.shape, "the model adds shapes {} and {}", to_text(left.shape), to_text(right.shape));
  Value made = add_stage({Stage::Kind::sum, "sum", {left.index, in_layout(right, left.layout).index}},
                         {.output = left.shape, .layout = Layout::any}, left.layout);
  architecture_.add_join("sum", {left, std::move(right)}, made);
  return made;
}

LayerGraph::Value LayerGraph::concat(std::vector<Value> parts) {
  require(!parts.empty(), "the model concatenates nothing");
  Stage stage{Stage::Kind::concat, "concat"};
  Shape joined;
  for (Value& part : parts) {
    // A sample of one number is a vector of one.
    if (part.shape.empty()) part.shape = {1};
    require(std::ranges::equal(part.shape | std::views::drop(1), parts[0].shape | std::views::drop(1)),
            "the model concatenates shapes {} and {}, which differ beyond the first dimension", to_text(parts[0].shape),
            to_text(part.shape));
    const std::size_t before = joined.empty() ? 0 : joined[0];
    (joined = part.shape)[0] += before;
    stage.sources.push_back(in_layout(part, Layout::channels_last).index);
  }
  Value made = add_stage(std::move(stage), {.output = joined, .layout = Layout::channels_last}, {});
  architecture_.add_join("concat", parts, made);
  return made;
}

void LayerGraph::output(Value value, OutputOptions options) {
  const OnnxLayer* imported = value.index <= stages_.size() ? import_at(value.index) : nullptr;
  const Head& head = heads_.emplace_back(in_layout(value, Layout::channels_first), std::move(options),
                                         imported != nullptr ? imported->class_axis() : ClassAxis::usual);
  architecture_.add_output(value, head.options(), head.classes());
  spec_.architecture = architecture_.text();
  std::string& losses = spec_.settings[head.options().auxiliary ? "auxiliary_loss" : "loss"];
  losses += (losses.empty() ? "" : " + ") + head.description();
  if (const auto& classes = head.classes();
      classes && (classes->ignored != ClassOutputs().ignored || !classes->are_last))
    spec_.settings["labels"] +=
        fmt::format("classes {}, {} ignored. ", classes->are_last ? "last" : "first", classes->ignored);
  if (head.options().auxiliary) return;
  spec_.class_outputs = ++outputs_ == 1 ? head.classes() : std::nullopt;
  output_width_ += head.width();
  spec_.metrics.clear();
  Range own;
  for (const Head& each : heads_) {
    if (each.options().auxiliary) continue;
    own = {own.end, own.end + each.width()};
    std::ranges::move(each.metrics(own, output_width_), std::back_inserter(spec_.metrics));
  }
  for (std::vector open = {head.value()}; !open.empty();) {
    const std::size_t needed = open.back();
    open.pop_back();
    if (needed > 0 && std::exchange(stages_[needed - 1].is_auxiliary, false))
      std::ranges::copy(stages_[needed - 1].sources, std::back_inserter(open));
  }
}

void LayerGraph::freeze(const std::function<bool(const Tensor&)>& matches) {
  for (Stage& stage : stages_) {
    const std::span<Tensor> own = stage.tensors.of(std::span(spec_.tensors));
    if (std::ranges::none_of(own, matches)) continue;
    // An ONNX file has many layers of its own.
    const bool is_one_layer = dynamic_cast<const OnnxLayer*>(stage.layer.get()) == nullptr;
    for (Tensor& tensor : own) tensor.trained &= !is_one_layer && !matches(tensor);
    stage.is_frozen = std::ranges::none_of(own, &Tensor::trained);
  }
}

LayerGraph::Value LayerGraph::add_stage(Stage stage, const LayerSpec& built, Layout of_input) {
  require(!inputs_.empty(), "the model has no input");
  for (const std::size_t source : stage.sources)
    require(source <= stages_.size(), "the model takes a value of another network");
  const std::size_t offset = total_size(spec_.tensors);
  stage.output = built.output;
  activations_ += element_count(built.output);
  stage.layout = built.layout == Layout::any ? of_input : built.layout;
  stage.weights = {offset, offset + total_size(built.tensors)};
  stage.statistics = {spec_.statistics, spec_.statistics + built.statistics};
  stage.tensors = {spec_.tensors.size(), spec_.tensors.size() + built.tensors.size()};
  spec_.statistics = stage.statistics.end;
  const bool is_named = !stage.name.empty() || dynamic_cast<const OnnxLayer*>(stage.layer.get()) == nullptr;
  for (const Tensor& tensor : built.tensors)
    spec_.tensors.push_back(
        {is_named ? fmt::format("{}.{}", stage.name, tensor.name) : tensor.name, tensor.shape, tensor.trained});
  // Graphs of the same layers may differ in what each takes.
  if (stage.sources != std::vector{stages_.size()}) {
    spec_.settings["branches"] +=
        fmt::format("{}{}<{} ", stages_.size() + 1, stage.kind == Stage::Kind::input ? stage.name : "",
                    fmt::join(stage.sources, ","));
  }
  stages_.push_back(std::move(stage));
  return {stages_.size(), built.output, stages_.back().layout};
}

LayerGraph::Value LayerGraph::in_layout(Value value, Layout wanted) {
  if (wanted == Layout::any || wanted == std::exchange(value.layout, wanted) ||
      graph::Value{value.shape}.has_one_layout())
    return value;
  return add_stage({Stage::Kind::relayout, "relayout", {value.index}}, {.output = value.shape, .layout = wanted}, {});
}

ModelSpec LayerGraph::spec() const {
  ModelSpec spec = spec_;
  for (const Stage& stage : stages_) {
    // Of the built-in layers, only a batch norm has statistics.
    if (stage.is_frozen || stage.statistics.size() == 0 ||
        dynamic_cast<const BuiltInLayer*>(stage.layer.get()) == nullptr)
      continue;
    const auto* imported = dynamic_cast<const OnnxLayer*>(stage.layer.get());
    if (imported != nullptr ? imported->normalizes_lone_values()
                            : graph::Value{stage.output}.channels() == stage.input_size)
      spec.smallest_portion = 2;
  }
  return spec;
}

std::pair<std::string, std::size_t> LayerGraph::widest_layer() const {
  const auto widest =
      std::ranges::max_element(stages_, {}, [](const Stage& stage) { return element_count(stage.output); });
  if (widest == stages_.end()) return {};
  return {widest->name, element_count(widest->output)};
}

void LayerGraph::initialize(std::span<float> weights, Random& random) const {
  for (const Stage& stage : stages_) {
    if (stage.layer && !stage.is_tied) stage.layer->initialize(stage.weights.of(weights), random);
  }
}

void LayerGraph::update_state(std::span<float> weights, std::span<const double> statistics) const {
  for (const Stage& stage : stages_) {
    if (stage.layer && !stage.is_frozen)
      stage.layer->update_state(stage.weights.of(weights), stage.statistics.of(statistics));
  }
}

void LayerGraph::check_whole_numbers(const Batch& batch) const {
  for (const std::string& name : whole_inputs_) {
    const Targets numbers(batch, name);
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      require(std::abs(numbers[i]) < 0x1p24 && numbers[i] == std::floor(numbers[i]),
              "the input \"{}\" must have whole numbers between -16777216 and 16777216, but has {}", name, numbers[i]);
    }
  }
}

void LayerGraph::check_numbers(const Batch& batch, bool training) const {
  check_whole_numbers(batch);
  for (const Head& head : heads_) {
    if (training || !head.options().auxiliary) head.check_targets(batch);
  }
}

void LayerGraph::check(const Schema& schema) const {
  check_input(Batch(schema));
  if (!takes_any_length()) {
    for (const Head& head : heads_) head.check(head.shape(), schema);
    return;
  }
  const graph::Graph graph = graph_for({}, schema);
  heads_[0].check(graph.values[graph.results[0]].shape, schema);
}

bool LayerGraph::takes_any_length() const {
  return heads_.size() == 1 && !has_host_layers() && std::ranges::any_of(stages_, [](const Stage& stage) {
           const auto* layer = dynamic_cast<const BuiltInLayer*>(stage.layer.get());
           return layer != nullptr && layer->takes_any_length();
         });
}

void LayerGraph::check_input(const Batch& batch) const {
  for (const auto& [name, type, shape, classes] : inputs_) {
    const Column* column = batch.find(name);
    const bool fits = column != nullptr && column->type != ColumnType::keys &&
                      (column->shape == shape || (element_count(column->shape) == 1 && element_count(shape) == 1) ||
                       (column->shape.size() == shape.size() && takes_any_length()));
    if (!fits)
      reject("the model needs a dense column \"{}\" of shape {}, but the data has {}", name, to_text(shape),
             to_text(batch.schema()));
  }
}

ModelFactory sequential(Shape input, std::vector<LayerFactory> layers, std::shared_ptr<const Loss> loss) {
  return [input = std::move(input), layers = std::move(layers), loss = std::move(loss)] {
    auto graph = std::make_unique<LayerGraph>(input, loss);
    LayerGraph::Value value = graph->input();
    for (std::size_t i = 0; i < layers.size(); ++i) value = graph->add(fmt::to_string(i), layers[i], value);
    graph->finish(value);
    return graph;
  };
}

ModelFactory network(std::function<void(Network&)> build) {
  require(build != nullptr, "network: it has nothing to build with");
  return [build = std::move(build)] {
    auto graph = std::make_unique<LayerGraph>();
    build(*graph);
    require(graph->has_output(), "the network needs an output that is not auxiliary");
    return graph;
  };
}

}  // namespace troupe
