#include "models/layer_graph.hpp"

#include <algorithm>
#include <ranges>

#include "core/check.hpp"
#include "core/memory.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"
#include "models/cpu/kernels.hpp"

namespace troupe {
namespace {

/// Moves the channels to the other end, between layers that want different layouts.
class Relayout final : public BuiltInLayer {
 public:
  explicit Relayout(Layout to) : to_(to) {}

  LayerSpec build(const Shape& input) override {
    rows_ = input[0];
    columns_ = element_count(input) / rows_;
    if (to_ == Layout::channels_first) std::swap(rows_, columns_);
    return {.output = input, .layout = to_};
  }
  [[nodiscard]] LayerSettings settings() const override { return {"relayout"}; }
  [[nodiscard]] Operation operation() const override { return operation::Transpose{rows_, columns_}; }
  void forward(const LayerPass& pass) override {
    transpose(pass.samples, rows_, columns_, pass.input.data(), pass.output.data());
  }
  void backward(const LayerPass& pass, const LayerGradients& gradients) override {
    transpose(pass.samples, columns_, rows_, gradients.output.data(), gradients.input.data());
  }

 private:
  Layout to_;
  std::size_t rows_ = 0;
  std::size_t columns_ = 0;
};

}  // namespace

std::vector<std::size_t> LayerGraph::Stage::sources() const {
  std::vector<std::size_t> values;
  std::ranges::transform(parts, std::back_inserter(values), &Part::value);
  if (parts.empty() && column.empty()) values.push_back(wiring.input);
  if (wiring.addend) values.push_back(*wiring.addend);
  return values;
}

LayerGraph::LayerGraph(const Shape& shape, std::shared_ptr<const Loss> loss) : LayerGraph() {
  loss_ = std::move(loss);
  LayerGraph::input("input", shape);
}

LayerGraph::Value LayerGraph::input(const std::string& column, const Shape& shape) {
  require(element_count(shape) > 0, "the model's input shape {} is empty", to_text(shape));
  inputs_.push_back({column, ColumnType::dense, shape});
  Value made = inputs_.size() == 1 ? input()
                                   : add_stage({.name = column, .layer = nullptr, .wiring = {}, .column = column},
                                               {.output = shape}, {});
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
    auto* built_in = dynamic_cast<BuiltInLayer*>(layer.get());
    if (double* value = built_in != nullptr ? built_in->tunable() : nullptr)
      tunables_.push_back({fmt::format("model.layers[{}].p", name), value, *value});
    Value made = add_stage({name, std::move(layer), {}}, built, in_layout(input, built.layout));
    stages_.back().input_size = element_count(input.shape);
    architecture_.add_layer(name, *stages_.back().layer, built, input, made);
    return made;
  } catch (const InputError& error) {
    reject("model.layers[{}]: {}", name, error.what());
  }
}

LayerGraph::Value LayerGraph::sum(const Value& left, Value right) {
  require(left.shape == right.shape, "the model adds shapes {} and {}", to_text(left.shape), to_text(right.shape));
  Value made = add_stage({"sum", nullptr, {.addend = in_layout(right, left.layout).index}},
                         {.output = left.shape, .layout = Layout::any}, left);
  architecture_.add_join("sum", {left, std::move(right)}, made);
  return made;
}

LayerGraph::Value LayerGraph::concat(std::vector<Value> parts) {
  require(!parts.empty(), "the model concatenates nothing");
  Stage stage{"concat", nullptr, {}};
  Shape joined;
  for (Value& part : parts) {
    // A sample of one number is a vector of one.
    if (part.shape.empty()) part.shape = {1};
    require(std::ranges::equal(part.shape | std::views::drop(1), parts[0].shape | std::views::drop(1)),
            "the model concatenates shapes {} and {}, which differ beyond the first dimension", to_text(parts[0].shape),
            to_text(part.shape));
    const std::size_t before = joined.empty() ? 0 : joined[0];
    (joined = part.shape)[0] += before;
    stage.parts.push_back({in_layout(part, Layout::channels_last).index, {before, joined[0]}});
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
      std::ranges::copy(stages_[needed - 1].sources(), std::back_inserter(open));
  }
}

void LayerGraph::freeze(const std::function<bool(const Tensor&)>& matches) {
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    Stage& stage = stages_[i];
    const std::span<Tensor> own = stage.tensors.of(std::span(spec_.tensors));
    stage.is_frozen |= std::ranges::any_of(own, matches);
    for (Tensor& tensor : own) tensor.trained &= !stage.is_frozen;
    needs_gradient_[i + 1] = has_gradient(stage);
  }
}

bool LayerGraph::has_gradient(const Stage& stage) const {
  return (stage.wiring.weights.size() > 0 && !stage.is_frozen) ||
         std::ranges::any_of(stage.sources(), [this](std::size_t value) { return needs_gradient_.at(value); });
}

std::vector<std::size_t> LayerGraph::uses() const {
  std::vector<std::size_t> counts(stages_.size() + 1);
  for (const Head& head : heads_) ++counts[head.value()];
  for (const Stage& stage : stages_) {
    for (const std::size_t value : stage.sources()) ++counts[value];
  }
  return counts;
}

LayerGraph::Value LayerGraph::add_stage(Stage stage, const LayerSpec& built, const Value& input) {
  require(!inputs_.empty(), "the model has no input");
  const std::size_t offset = total_size(spec_.tensors);
  stage.wiring = {.input = input.index,
                  .addend = stage.wiring.addend,
                  .output_size = element_count(built.output),
                  .weights = {offset, offset + total_size(built.tensors)},
                  .statistics = {spec_.statistics, spec_.statistics + built.statistics}};
  stage.tensors = {spec_.tensors.size(), spec_.tensors.size() + built.tensors.size()};
  spec_.statistics = stage.wiring.statistics.end;
  for (const Tensor& tensor : built.tensors)
    spec_.tensors.push_back({fmt::format("{}.{}", stage.name, tensor.name), tensor.shape, tensor.trained});
  // Graphs of the same layers may differ in what each takes.
  if (const std::vector sources = stage.sources(); sources != std::vector{stages_.size()})
    spec_.settings["branches"] += fmt::format("{}{}<{} ", stages_.size() + 1, stage.column, fmt::join(sources, ","));
  needs_gradient_.push_back(has_gradient(stage));
  stages_.push_back(std::move(stage));
  return {stages_.size(), built.output, built.layout == Layout::any ? input.layout : built.layout};
}

LayerGraph::Value LayerGraph::in_layout(Value value, Layout wanted) {
  if (wanted == Layout::any || wanted == std::exchange(value.layout, wanted)) return value;
  const Shape& shape = value.shape;
  const bool layouts_coincide = shape.empty() || shape[0] == 1 || shape[0] == element_count(shape);
  if (layouts_coincide) return value;
  auto relayout = std::make_unique<Relayout>(wanted);
  const LayerSpec built = relayout->build(shape);
  return add_stage({"relayout", std::move(relayout), {}}, built, value);
}

ModelSpec LayerGraph::spec() const {
  ModelSpec spec = spec_;
  for (const Stage& stage : stages_) {
    const auto* built_in = dynamic_cast<const BuiltInLayer*>(stage.layer.get());
    if (built_in == nullptr || stage.is_frozen) continue;
    const Operation operation = built_in->operation();
    const auto* norm = std::get_if<operation::BatchNorm>(&operation);
    if (norm != nullptr && norm->channels == stage.wiring.output_size) spec.smallest_portion = 2;
  }
  return spec;
}

std::pair<std::string, std::size_t> LayerGraph::widest_layer() const {
  const auto widest =
      std::ranges::max_element(stages_, {}, [](const Stage& stage) { return stage.wiring.output_size; });
  if (widest == stages_.end()) return {};
  return {widest->name, widest->wiring.output_size};
}

Hyperparameters LayerGraph::tunables() const {
  Hyperparameters values;
  for (const Tunable& tunable : tunables_) values[tunable.name] = tunable.usual;
  return values;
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
