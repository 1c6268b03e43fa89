#include "models/layer_graph.hpp"

#include <algorithm>

#include "core/check.hpp"
#include "core/tensors.hpp"
#include "core/text.hpp"
#include "core/vector_math.hpp"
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

/// Grows but never shrinks, so that portions of different sizes do not clear it again.
std::span<float> room_in(std::vector<float>& buffer, std::size_t size) {
  if (buffer.size() < size) buffer.resize(size);
  return std::span(buffer).first(size);
}

void throw_if_stopped(const Pass& pass) {
  if (pass.stop.stop_requested()) throw Error("the run is ending");
}

}  // namespace

LayerGraph::LayerGraph(const Shape& input, std::shared_ptr<const Loss> loss) : input_(input), loss_(std::move(loss)) {
  require(loss_ != nullptr, "the model has no loss");
  require(element_count(input) > 0, "the model's input shape {} is empty", to_text(input));
  spec_.metrics = loss_->metrics();
  spec_.overwrites_gradient = true;
  spec_.settings["loss"] = loss_->name();
}

LayerGraph::Value LayerGraph::add(const std::string& name, const LayerFactory& make_layer, Value input) {
  try {
    std::unique_ptr<Layer> layer = make_layer ? make_layer() : nullptr;
    require(layer != nullptr, "there is no layer");
    const LayerSpec built = layer->build(input.shape);
    require(element_count(built.output) > 0, "its output shape {} is empty", to_text(built.output));
    spec_.settings[fmt::format("layers[{}]", name)] = fmt::format("{} -> {}", built.description, to_text(built.output));
    auto* built_in = dynamic_cast<BuiltInLayer*>(layer.get());
    if (double* value = built_in != nullptr ? built_in->tunable() : nullptr)
      tunables_.push_back({fmt::format("model.layers[{}].p", name), value, *value});
    return add_stage(name, std::move(layer), built, in_layout(std::move(input), built.layout));
  } catch (const InputError& error) {
    reject("model.layers[{}]: {}", name, error.what());
  }
}

LayerGraph::Value LayerGraph::sum(const Value& left, Value right) {
  require(left.shape == right.shape, "the model adds shapes {} and {}", to_text(left.shape), to_text(right.shape));
  const std::size_t addend = in_layout(std::move(right), left.layout).index;
  Value result = add_stage("sum", nullptr, {.output = left.shape, .layout = Layout::any}, left);
  stages_.back().wiring.addend = addend;
  if (needs_gradient_[addend]) needs_gradient_.back() = true;
  return result;
}

void LayerGraph::finish(Value output) { output_ = in_layout(std::move(output), Layout::channels_first).shape; }

LayerGraph::Value LayerGraph::add_stage(const std::string& name, std::unique_ptr<Layer> layer, const LayerSpec& built,
                                        const Value& input) {
  const std::size_t offset = total_size(spec_.tensors);
  const Wiring wiring{.input = input.index,
                      .output_size = element_count(built.output),
                      .weights = {offset, offset + total_size(built.tensors)},
                      .statistics = {spec_.statistics, spec_.statistics + built.statistics}};
  stages_.push_back({name, std::move(layer), wiring});
  needs_gradient_.push_back(needs_gradient_[input.index] || wiring.weights.size() > 0);
  spec_.statistics = wiring.statistics.end;
  for (const Tensor& tensor : built.tensors) {
    spec_.tensors.push_back({fmt::format("{}.{}", name, tensor.name), tensor.shape, tensor.trained});
  }
  return {stages_.size(), built.output, built.layout == Layout::any ? input.layout : built.layout};
}

LayerGraph::Value LayerGraph::in_layout(Value value, Layout wanted) {
  if (wanted == Layout::any || wanted == std::exchange(value.layout, wanted)) return value;
  const Shape& shape = value.shape;
  const bool layouts_coincide = shape.empty() || shape[0] == 1 || shape[0] == element_count(shape);
  if (layouts_coincide) return value;
  auto relayout = std::make_unique<Relayout>(wanted);
  const LayerSpec built = relayout->build(shape);
  return add_stage("relayout", std::move(relayout), built, value);
}

Blueprint LayerGraph::blueprint() const {
  Blueprint plan{.values = {{element_count(input_)}}, .loss = std::dynamic_pointer_cast<const BuiltInLoss>(loss_)};
  require(plan.loss != nullptr, "the loss \"{}\" runs only on the CPU; for a GPU, write a CudaModel", loss_->name());
  for (const Stage& stage : stages_) {
    const auto* built_in = dynamic_cast<const BuiltInLayer*>(stage.layer.get());
    require(built_in != nullptr || !stage.layer, "model.layers[{}] runs only on the CPU; for a GPU, write a CudaModel",
            stage.name);
    const std::size_t layer = plan.steps.size();
    plan.steps.push_back(
        {built_in != nullptr ? built_in->operation() : operation::Sum{}, stage.wiring, layer, layer + 1});
    plan.values.push_back({stage.wiring.output_size, needs_gradient_[layer + 1]});
    ++plan.values[stage.wiring.input].uses;
    if (stage.wiring.addend) ++plan.values[*stage.wiring.addend].uses;
  }
  return plan;
}

void LayerGraph::check(const Schema& schema) const {
  check_input(Batch(schema));
  loss_->check(output_, schema);
}

void LayerGraph::check_input(const Batch& batch) const {
  const Column* column = batch.find("input");
  const bool is_one_number = column != nullptr && element_count(column->shape) == 1 && element_count(input_) == 1;
  if (column == nullptr || column->type != ColumnType::dense || (column->shape != input_ && !is_one_number)) {
    reject("the model needs a dense column \"input\" of shape {}, but the data has {}", to_text(input_),
           to_text(batch.schema()));
  }
}

void LayerGraph::initialize(std::span<float> weights, Random& random) const {
  for (const Stage& stage : stages_) {
    if (stage.layer) stage.layer->initialize(stage.wiring.weights.of(weights), random);
  }
}

void LayerGraph::update_state(std::span<float> weights, std::span<const double> statistics) const {
  for (const Stage& stage : stages_) {
    if (stage.layer)
      stage.layer->update_state(stage.wiring.weights.of(weights), stage.wiring.statistics.of(statistics));
  }
}

void LayerGraph::predict(Pass& pass) {
  const std::span<const float> outputs = forward(pass);
  pass.outputs.assign(outputs.begin(), outputs.end());
}

double LayerGraph::score(Pass& pass) {
  predict(pass);
  return loss_of(pass.outputs, pass.batch);
}

double LayerGraph::loss_of(std::span<const float> outputs, const Batch& batch) {
  std::vector<float> unused_gradient(outputs.size());
  return apply_loss(outputs, batch, unused_gradient);
}

Hyperparameters LayerGraph::tunables() const {
  Hyperparameters values;
  for (const Tunable& tunable : tunables_) values[tunable.name] = tunable.usual;
  return values;
}

double LayerGraph::gradient(Pass& pass, std::span<float> gradient) {
  const std::span<const float> outputs = forward(pass);
  if (!gradients_.empty() && !gradients_[0].empty()) spare_buffers_.push_back(std::move(gradients_[0]));
  gradients_.assign(stages_.size() + 1, {});
  gradients_.back() = spare_buffer(outputs.size());
  const double loss = apply_loss(outputs, pass.batch, std::span(gradients_.back()).first(outputs.size()));

  for (std::size_t value = stages_.size(); value > 0; --value) {
    if (!needs_gradient_[value]) continue;
    throw_if_stopped(pass);
    const auto& [name, layer, wiring, output, layer_pass] = stages_[value - 1];
    std::vector<float> by_output = std::move(gradients_[value]);
    const std::size_t size = layer_pass.input.size();
    std::vector<float> by_input = spare_buffer(needs_gradient_[wiring.input] || !layer ? size : 0);
    if (layer) {
      layer->backward(layer_pass, {.output = std::span(by_output).first(layer_pass.output.size()),
                                   .input = std::span(by_input).first(needs_gradient_[wiring.input] ? size : 0),
                                   .weights = wiring.weights.of(gradient)});
      spare_buffers_.push_back(std::move(by_output));
    } else {
      std::copy_n(by_output.begin(), size, by_input.begin());
      add_to_gradient(*wiring.addend, std::move(by_output), size);
    }
    add_to_gradient(wiring.input, std::move(by_input), size);
  }
  return loss;
}

std::vector<float> LayerGraph::spare_buffer(std::size_t size) {
  if (spare_buffers_.empty()) spare_buffers_.emplace_back();
  std::vector<float> buffer = std::move(spare_buffers_.back());
  spare_buffers_.pop_back();
  room_in(buffer, size);
  return buffer;
}

void LayerGraph::add_to_gradient(std::size_t value, std::vector<float> part, std::size_t size) {
  std::vector<float>& whole = gradients_[value];
  if (needs_gradient_[value] && whole.empty()) return whole.swap(part);
  if (needs_gradient_[value]) troupe::add(whole.data(), part.data(), std::span(whole).first(size));
  spare_buffers_.push_back(std::move(part));
}

std::span<const float> LayerGraph::forward(const Pass& pass) {
  check_input(pass.batch);
  for (const auto& [name, value, usual] : tunables_)
    *value = pass.hyperparameters.contains(name) ? pass.hyperparameters.at(name) : usual;
  const std::span<const float> first = input_of(pass);
  const auto value = [&](std::size_t index) -> std::span<const float> {
    return index == 0 ? first : stages_[index - 1].pass.output;
  };
  for (std::size_t i = 0; i < stages_.size(); ++i) {
    throw_if_stopped(pass);
    Stage& stage = stages_[i];
    stage.pass = {.samples = pass.batch.size(),
                  .training = pass.training,
                  .weights = stage.wiring.weights.of(pass.weights),
                  .input = value(stage.wiring.input),
                  .output = room_in(stage.output, pass.batch.size() * stage.wiring.output_size),
                  .random = pass.random.fork(i),
                  .statistics = stage.wiring.statistics.of(pass.statistics)};
    if (stage.layer) {
      stage.layer->forward(stage.pass);
    } else {
      troupe::add(stage.pass.input.data(), value(*stage.wiring.addend).data(), stage.pass.output);
    }
  }
  return value(stages_.size());
}

/// Returns the weighted sum of the losses, and writes its derivative by the outputs.
double LayerGraph::apply_loss(std::span<const float> outputs, const Batch& batch, std::span<float> gradient) {
  const std::span<float> losses = room_in(losses_, batch.size());
  std::ranges::fill(gradient, 0.0F);
  loss_->compute(outputs, batch, losses, gradient);
  const std::span<const float> weights = batch.weights();
  const std::size_t width = element_count(output_);
  double total = 0;
  for (std::size_t sample = 0; sample < losses.size(); ++sample) {
    const float weight = weights.empty() ? 1 : weights[sample];
    total += double{weight} * losses[sample];
    for (float& value : gradient.subspan(sample * width, width)) value *= weight;
  }
  return total;
}

ModelFactory sequential(Shape input, std::vector<LayerFactory> layers, std::shared_ptr<const Loss> loss) {
  return [input = std::move(input), layers = std::move(layers), loss = std::move(loss)] {
    auto network = std::make_unique<LayerGraph>(input, loss);
    LayerGraph::Value value = network->input();
    for (std::size_t i = 0; i < layers.size(); ++i) value = network->add(fmt::to_string(i), layers[i], value);
    network->finish(value);
    return network;
  };
}

}  // namespace troupe
