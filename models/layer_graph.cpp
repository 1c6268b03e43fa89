#include "models/layer_graph.hpp"

#include <algorithm>
#include <ranges>

#include "core/check.hpp"
#include "core/memory.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"
#include "models/layers/built_in.hpp"

namespace troupe {

LayerGraph::LayerGraph(const Shape& shape, std::shared_ptr<const Loss> loss) : LayerGraph() {
  loss_ = std::move(loss);
  LayerGraph::input("input", shape);
}

LayerGraph::Value LayerGraph::input(const std::string& column, const Shape& shape) {
  require(element_count(shape) > 0, "the model's input shape {} is empty", to_text(shape));
  inputs_.push_back({column, ColumnType::dense, shape});
  Value made = inputs_.size() == 1 ? input() : add_stage({Stage::Kind::input, column}, {.output = shape}, {});
  architecture_.add_input(column, made);
  return made;
}

LayerGraph::Value LayerGraph::add(const std::string& name, const LayerFactory& make_layer, Value input) {
  try {
    std::unique_ptr<Layer> layer = make_layer ? make_layer() : nullptr;
    require(layer != nullptr, "there is no layer");
    const LayerSpec built = layer->build(input.shape);
    require(element_count(built.output) > 0, "its output shape {} is empty", to_text(built.output));
    const std::size_t weights = total_size(built.tensors);
    require_memory(fmt::format("its {} and output of {}", counted(weights, "weight"), to_text(built.output)),
                   static_cast<double>(sizeof(float) * (weights + element_count(built.output))));
    spec_.settings[fmt::format("layers[{}]", name)] = fmt::format("{} -> {}", built.description, to_text(built.output));
    const auto* built_in = dynamic_cast<const BuiltInLayer*>(layer.get());
    if (const auto usual = built_in != nullptr ? built_in->tunable() : std::nullopt)
      tunables_[fmt::format("model.layers[{}].p", name)] = *usual;
    Value made = add_stage({Stage::Kind::layer,
                            name,
                            {in_layout(input, built.layout).index},
                            std::move(layer),
                            element_count(input.shape)},
                           built, input.layout);
    architecture_.add_layer(name, *stages_.back().layer, built, input, made);
    return made;
  } catch (const InputError& error) {
    reject("model.layers[{}]: {}", name, error.what());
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
  const Head& head = heads_.emplace_back(in_layout(value, Layout::channels_first), std::move(options));
  architecture_.add_output(value, head.options());
  spec_.architecture = architecture_.text();
  std::string& losses = spec_.settings[head.options().auxiliary ? "auxiliary_loss" : "loss"];
  losses += (losses.empty() ? "" : " + ") + head.description();
  if (head.options().auxiliary) return;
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
    stage.is_frozen |= std::ranges::any_of(own, matches);
    for (Tensor& tensor : own) tensor.trained &= !stage.is_frozen;
  }
}

LayerGraph::Value LayerGraph::add_stage(Stage stage, const LayerSpec& built, Layout of_input) {
  require(!inputs_.empty(), "the model has no input");
  for (const std::size_t source : stage.sources)
    require(source <= stages_.size(), "the model takes a value of another network");
  const std::size_t offset = total_size(spec_.tensors);
  stage.output = built.output;
  stage.layout = built.layout == Layout::any ? of_input : built.layout;
  stage.weights = {offset, offset + total_size(built.tensors)};
  stage.statistics = {spec_.statistics, spec_.statistics + built.statistics};
  stage.tensors = {spec_.tensors.size(), spec_.tensors.size() + built.tensors.size()};
  spec_.statistics = stage.statistics.end;
  for (const Tensor& tensor : built.tensors)
    spec_.tensors.push_back({fmt::format("{}.{}", stage.name, tensor.name), tensor.shape, tensor.trained});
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
    const bool normalizes =
        stage.statistics.size() > 0 && dynamic_cast<const BuiltInLayer*>(stage.layer.get()) != nullptr;
    if (normalizes && !stage.is_frozen && graph::Value{stage.output}.channels() == stage.input_size)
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
    if (stage.layer) stage.layer->initialize(stage.weights.of(weights), random);
  }
}

void LayerGraph::update_state(std::span<float> weights, std::span<const double> statistics) const {
  for (const Stage& stage : stages_) {
    if (stage.layer && !stage.is_frozen)
      stage.layer->update_state(stage.weights.of(weights), stage.statistics.of(statistics));
  }
}

void LayerGraph::check_targets(const Batch& batch, bool training) const {
  for (const Head& head : heads_) {
    if (training || !head.options().auxiliary) head.check_targets(batch);
  }
}

void LayerGraph::check(const Schema& schema) const {
  check_input(Batch(schema));
  for (const Head& head : heads_) head.check(schema);
}

void LayerGraph::check_input(const Batch& batch) const {
  for (const auto& [name, type, shape, classes] : inputs_) {
    const Column* column = batch.find(name);
    const bool is_one_number = column != nullptr && element_count(column->shape) == 1 && element_count(shape) == 1;
    if (column == nullptr || column->type != type || (column->shape != shape && !is_one_number))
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
